"""Matrix products and linear layers by the faster of torch's two libraries for this CPU."""

from typing import Any

import torch
from llvmlite import binding
from torch import Tensor, nn

from reca_search.kernels.launch import kernels_serve

_FEATURES = binding.get_host_cpu_features()
# torch.mm calls MKL, which on AMD's CPUs (only they have SSE4a) is no faster with AVX-512 than
# without. The choice is not timed, since a resumed run must round as it did before.
ONEDNN_IS_FASTER = bool(
    _FEATURES.get("avx512f") and _FEATURES.get("sse4a") and torch.backends.mkldnn.is_available()
)
# Below this many multiplications, oneDNN's longer call costs more than it saves.
_WORTHWHILE = 2**22


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, for any tensors on any device."""
    y = fast_linear(x, weight, bias)
    return nn.functional.linear(x, weight, bias) if y is None else y


def fast_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, repeats: float = 1
) -> Tensor | None:
    """`linear` by oneDNN; or None where torch's own is as fast on `repeats` times the batch."""
    if (
        ONEDNN_IS_FASTER
        and kernels_serve(x, weight, bias)
        and not torch.is_autocast_enabled("cpu")
        and weight.dim() == 2 <= x.dim()
        and x.shape[-1] == weight.shape[1]
        and (bias is None or bias.shape == weight.shape[:1])
        and repeats * x.numel() * len(weight) >= _WORTHWHILE
    ):
        y: Tensor = _Linear.apply(x, weight, bias)
        return y
    return None


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        # With other strides than a matrix's or its transpose's, oneDNN takes a very slow path.
        dense = weight if weight.T.is_contiguous() else weight.contiguous()
        bias = None if bias is None else bias.contiguous()
        # Detached, because autograd forbids changing in place a view made inside a Function.
        return torch.ops.mkldnn._linear_pointwise(x, dense, bias, "none", [], "").detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (dy,), wanted = ctx.saved_tensors, gradients, ctx.needs_input_grad
        return (
            linear(dy, weight.T) if wanted[0] else None,
            _weight_gradient(x.flatten(0, -2), dy.flatten(0, -2)) if wanted[1] else None,
            dy.flatten(0, -2).sum(0) if wanted[2] else None,
        )


def _weight_gradient(x: Tensor, dy: Tensor) -> Tensor:
    """dyᵀx. oneDNN needs a transposed copy of its first factor, so that is the narrower one."""
    return linear(dy.T, x.T) if dy.shape[1] <= x.shape[1] else linear(x.T, dy.T).T
