"""3×3 convolutions with a quarter of the multiplications, on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_input, conv2d_weight

from reca_search.kernels import winograd_kernel
from reca_search.kernels.launch import kernels_serve, parts_for
from reca_search.kernels.vectors import LANES
from reca_search.kernels.winograd_kernel import BATCH, INPUTS, POINTS

# Below this many multiplications, the time saved would not repay compiling the kernel.
_WORTHWHILE = 2**25
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_FILTER_TRANSFORM = torch.from_numpy(np.kron(_G, _G)).float()


def pays(x: Tensor, weight: Tensor) -> bool:
    """Whether `convolve` can take these, and is faster on them than torch's own convolution."""
    if not kernels_serve(x, weight) or torch.is_autocast_enabled("cpu") or x.dim() != 4:
        return False
    count, channels, height, width = x.shape
    pixels, tiles = count * height * width, _tiles(x)
    return (
        weight.shape[1:] == (channels, 3, 3)
        and min(weight.shape[:2]) >= LANES // 2
        and pixels * weight.numel() >= _WORTHWHILE
        # Enough tiles to repay transforming the filters, each at least half inside the image.
        and pixels >= 8 * tiles >= 8 * 16
    )


def convolve(x: Tensor, weight: Tensor) -> Tensor:
    """`conv2d(x, weight, padding=1)`, channels-last."""
    y: Tensor = _Convolution.apply(x, weight)
    return y


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _run(x, weight)[0]

    @staticmethod
    def backward(ctx: Any, *dy: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        if torch.is_grad_enabled() or not kernels_serve(dy[0]):
            return (
                conv2d_input(x.shape, weight, dy[0], padding=1),
                conv2d_weight(x, weight.shape, dy[0], padding=1),
            )
        # dx is dy convolved with the reversed filters, and ⟨x, dx⟩ = ⟨y, dy⟩ for any weight. So the
        # weight's gradient comes out of the same pass, with dy transformed once for both.
        dx, d_reversed = _run(dy[0], _reversed(weight), partner=x)
        return dx, _reversed(d_reversed)


def _reversed(weight: Tensor) -> Tensor:
    return weight.flip(2, 3).transpose(0, 1)


def _tiles(x: Tensor) -> int:
    return len(x) * -(-x.shape[2] // 4) * -(-x.shape[3] // 4)


def _flat(image: Tensor) -> Any:
    return image.detach().permute(0, 2, 3, 1).contiguous().numpy().reshape(-1)


def _run(x: Tensor, weight: Tensor, partner: Tensor | None = None) -> tuple[Tensor, Any]:
    """The convolution y, and with a `partner` the gradient of ⟨partner, y⟩ in the weight."""
    count, inputs, height, width = x.shape
    outputs, tiles = len(weight), _tiles(x)
    padded = nn.functional.pad(
        weight.detach(), (0, 0, 0, 0, 0, -inputs % INPUTS, 0, -outputs % LANES)
    )
    by_tap = padded.unflatten(0, (-1, LANES)).permute(3, 4, 0, 2, 1)
    u = _FILTER_TRANSFORM @ by_tap.reshape(9, -1)
    y = x.new_empty(count, height, width, outputs).permute(0, 3, 1, 2).detach()
    parts = min(parts_for(x.numel() + y.numel()), tiles)
    # One spare vector keeps the 36 points from falling into the same cache sets.
    point = (inputs + -inputs % LANES + len(padded)) * BATCH + LANES
    du = u.new_zeros(0 if partner is None else parts, *u.shape)
    winograd_kernel.convolve(
        parts,
        (tiles, height, width, inputs, outputs),
        _flat(x),
        u.numpy().reshape(-1),
        _flat(y),
        _flat(y[:0] if partner is None else partner),
        du.numpy().reshape(-1),
        u.new_empty(parts * POINTS * point).numpy(),
    )
    if partner is None:
        return y, None
    d_by_tap = (_FILTER_TRANSFORM.T @ du).sum(0).view(by_tap.shape)
    return y, d_by_tap.permute(2, 4, 3, 0, 1).flatten(0, 1)[:outputs, :inputs]
