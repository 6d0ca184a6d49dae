"""Sends a model's calls of torch's convolution, batch norm and linear layer to our kernels.

Functions are replaced, not modules. So hooks, subclasses, parametrizations and control flow all
run as they are written, and whatever a call returns has the layout that torch would give it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from reca_search.kernels.convolution import fast_conv2d
from reca_search.kernels.fused import IDENTITY, Norm, fused
from reca_search.kernels.launch import kernels_serve
from reca_search.kernels.linear import fast_linear
from reca_search.kernels.window import Pair


class FastFunctions(TorchFunctionMode):
    """Within the block, kernels are chosen as if each batch were `repeats` times as large."""

    def __init__(self, repeats: float = 1) -> None:
        super().__init__()
        self.served = False  # whether a kernel has taken any call
        self._repeats = repeats

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, replacement = kwargs or {}, _REPLACEMENTS.get(func)
        if replacement and not is_checkpointed():
            result = replacement(self, *args, **kwargs)
            if result is not None:
                self.served = True
                return result
        return func(*args, **kwargs)

    def _conv2d(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor | None:
        if not _is_channels_last(input) or _pair(dilation) != (1, 1):
            return None
        if padding == "same" and all(side % 2 for side in weight.shape[2:]):
            padding = [side // 2 for side in weight.shape[2:]]
        elif padding == "same":
            return None  # one side gets more than the other
        padding = _pair(0 if padding == "valid" else padding)
        return fast_conv2d(input, weight, bias, _pair(stride), padding, groups, self._repeats)

    def _batch_norm(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor | None:
        norm = Norm(*args, **kwargs)
        if not (_is_channels_last(input) and norm.takes(input)):
            return None
        return fused(IDENTITY, input, norm=norm)

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
        return fast_linear(input, weight, bias, self._repeats)


_REPLACEMENTS: dict[Any, Callable[..., Tensor | None]] = {
    torch.conv2d: FastFunctions._conv2d,
    nn.functional.batch_norm: FastFunctions._batch_norm,
    nn.functional.linear: FastFunctions._linear,
}


def _is_channels_last(x: Tensor) -> bool:
    """With one channel, a tensor is in both layouts, and torch may go on in either."""
    is_image = kernels_serve(x) and x.dim() == 4 and x.shape[1] > 1
    return is_image and x.is_contiguous(memory_format=torch.channels_last)


def is_checkpointed() -> bool:
    """A checkpointed part runs again in the backward pass, and must save the same tensors."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def _pair(value: Any) -> Pair:
    values = tuple(map(int, value)) if isinstance(value, tuple | list) else (int(value),)
    return values * 2 if len(values) == 1 else values
