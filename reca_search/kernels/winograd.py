"""3×3 convolutions with a quarter of the multiplications, on a CPU."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reca_search.kernels import winograd_kernel
from reca_search.kernels.launch import parts_for
from reca_search.kernels.layout import empty_image, flat_image
from reca_search.kernels.vectors import LANES
from reca_search.kernels.window import Window
from reca_search.kernels.winograd_kernel import BATCH, INPUTS, POINTS

# Below this many multiplications, the time saved would not repay compiling the kernel.
_WORTHWHILE = 2**25
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_FILTER_TRANSFORM = torch.from_numpy(np.kron(_G, _G)).float()


def pays(count: int, weight: Tensor, window: Window) -> bool:
    """Whether this takes such a layer, and is faster than torch on `count` images."""
    pixels, tiles = count * math.prod(window.image), _tiles(count, *window.image)
    return (
        (window.kernel, window.stride, window.padding) == ((3, 3), (1, 1), (1, 1))
        and min(weight.shape[:2]) >= LANES // 2
        and pixels * weight.numel() >= _WORTHWHILE
        # Enough tiles to repay transforming the filters, each at least half inside the image.
        and pixels >= 8 * tiles >= 8 * 16
    )


def forward(x: Tensor, weight: Tensor, window: Window) -> Tensor:
    """The convolution, channels-last."""
    return _run(x, weight)[0]


def backward(x: Tensor, weight: Tensor, window: Window, dy: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of x and of the weight."""
    # dx is dy convolved with the reversed filters, and ⟨x, dx⟩ = ⟨y, dy⟩ for any weight. So the
    # weight's gradient comes out of the same pass, with dy transformed once for both.
    dx, d_reversed = _run(dy, _reversed(weight), partner=x)
    return dx, _reversed(d_reversed)


def _reversed(weight: Tensor) -> Tensor:
    return weight.flip(2, 3).transpose(0, 1)


def _tiles(count: int, height: int, width: int) -> int:
    return count * -(-height // 4) * -(-width // 4)


def _run(x: Tensor, weight: Tensor, partner: Tensor | None = None) -> tuple[Tensor, Any]:
    """The convolution y, and with a `partner` the gradient of ⟨partner, y⟩ in the weight."""
    count, inputs, height, width = x.shape
    outputs, tiles = len(weight), _tiles(count, height, width)
    padded = nn.functional.pad(
        weight.detach(), (0, 0, 0, 0, 0, -inputs % INPUTS, 0, -outputs % LANES)
    )
    by_tap = padded.unflatten(0, (-1, LANES)).permute(3, 4, 0, 2, 1)
    u = _FILTER_TRANSFORM @ by_tap.reshape(9, -1)
    y = empty_image(count, outputs, (height, width))
    parts = min(parts_for(x.numel() + y.numel()), tiles)
    # One spare vector keeps the 36 points from falling into the same cache sets.
    point = (inputs + -inputs % LANES + len(padded)) * BATCH + LANES
    du = u.new_zeros(0 if partner is None else parts, *u.shape)
    winograd_kernel.convolve(
        parts,
        (tiles, height, width, inputs, outputs),
        flat_image(x),
        u.numpy().reshape(-1),
        flat_image(y),
        flat_image(y[:0] if partner is None else partner),
        du.numpy().reshape(-1),
        u.new_empty(parts * POINTS * point).numpy(),
    )
    if partner is None:
        return y, None
    d_by_tap = (_FILTER_TRANSFORM.T @ du).sum(0).view(by_tap.shape)
    return y, d_by_tap.permute(2, 4, 3, 0, 1).flatten(0, 1)[:outputs, :inputs]
