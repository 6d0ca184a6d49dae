"""Convolutions with one filter for each channel. Above 3×3, their gradients are slow in torch.

Images are flat channels-last arrays, and filters are laid out as [block][tap][lane]. A block is
one vector of channels; the last block overlaps the one before, so that every vector is whole.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from reca_search.kernels.launch import Kernel, inlined, parts_for
from reca_search.kernels.layout import empty_image, flat_image
from reca_search.kernels.vectors import LANES, load, splat, store
from reca_search.kernels.window import Window

# Four images share each load of a filter, and their sums hide the latency of a multiply-add.
_IMAGES = 4
# Below this many multiplications, the time saved would not repay compiling the kernels.
_WORTHWHILE = 2**20


def pays(count: int, weight: Tensor, window: Window) -> bool:
    """Whether this takes such a layer, and is faster than torch on `count` images."""
    products = count * math.prod(window.output) * weight.numel()
    return max(window.kernel) > 3 and len(weight) >= LANES and products >= _WORTHWHILE


def forward(x: Tensor, weight: Tensor, window: Window) -> Tensor:
    """The convolution, channels-last."""
    return _filtered(x, weight, window.output, _links(window)[0])


def backward(x: Tensor, weight: Tensor, window: Window, dy: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of x and of the weight."""
    dy = dy.contiguous(memory_format=torch.channels_last)
    (to_output, to_input), blocks = _links(window), _blocks(len(weight))
    parts = parts_for(x.numel())
    du = weight.new_zeros(parts, len(blocks), math.prod(window.kernel), LANES)
    arrays = flat_image(x), flat_image(dy), du.numpy().reshape(-1)
    _correlate(parts, len(x), len(weight), *to_output, *arrays)
    d_weight = weight.new_empty(weight.shape)
    d_weight.flatten(1)[blocks] = du.sum(0).mT
    return _filtered(dy, weight, window.image, to_input), d_weight


def _filtered(x: Tensor, weight: Tensor, size: tuple[int, ...], links: Any) -> Tensor:
    y = empty_image(len(x), len(weight), size)
    u = weight.detach().flatten(1)[_blocks(len(weight))].mT.contiguous()
    arrays = flat_image(x), flat_image(y), u.numpy().reshape(-1)
    _filter(parts_for(x.numel()), len(x), len(weight), *links, *arrays)
    return y


def _blocks(channels: int) -> Tensor:
    """The channel in each lane of each block."""
    starts = np.minimum(np.arange(0, channels, LANES), channels - LANES)
    return torch.from_numpy(starts[:, None] + np.arange(LANES))


@lru_cache(maxsize=128)
def _links(window: Window) -> list[tuple[Any, Any]]:
    """For the output's pixels and then the input's: the (pixel, tap) pairs that each is joined to.

    The pairs of pixel p are `pairs[starts[p] : starts[p + 1]]`.
    """
    inputs, outputs = (np.arange(math.prod(s)).reshape(s) for s in (window.image, window.output))
    by_tap = [np.empty((3, 0), int)]
    for (row, column), read, written in window.taps():
        joined = outputs[written], inputs[read], row * window.kernel[1] + column
        by_tap.append(np.reshape(np.broadcast_arrays(*joined), (3, -1)))
    output, source, tap = np.hstack(by_tap)
    tables = []
    for own, other, pixels in ((output, source, outputs.size), (source, output, inputs.size)):
        order = np.argsort(own, kind="stable")
        starts = np.searchsorted(own[order], np.arange(pixels + 1))
        pairs = np.stack([other, tap], 1)[order]
        tables.append((starts.astype(np.uint32), pairs.astype(np.uint32)))
    return tables


@inlined
def _locate(job: int, channels: int) -> Any:
    """A job's block, the block's first channel, and the job's first image."""
    blocks = (channels + LANES - 1) // LANES
    block = job % blocks
    return block, min(block * LANES, channels - LANES), job // blocks * _IMAGES


@inlined
def _starts(array: Any, count: int, first: int, channel: int) -> Any:
    """Where a channel starts in four images. Past the batch's end, its last image repeats."""
    size = array.size // count
    at, last = first * size + channel, (count - 1) * size + channel
    return at, min(at + size, last), min(at + 2 * size, last), min(at + 3 * size, last)


@Kernel
def _filter(
    parts: int, count: int, channels: int, starts: Any, pairs: Any, x: Any, y: Any, u: Any
) -> None:
    """y[p] = Σ x[pixel] · u[tap], over the pairs of p."""
    for part in prange(parts):
        blocks = (channels + LANES - 1) // LANES
        jobs = (count + _IMAGES - 1) // _IMAGES * blocks
        for job in range(jobs * part // parts, jobs * (part + 1) // parts):
            block, channel, first = _locate(job, channels)
            x0, x1, x2, x3 = _starts(x, count, first, channel)
            y0, y1, y2, y3 = _starts(y, count, first, channel)
            filters = block * (u.size // blocks)
            for p in range(starts.size - 1):
                s0 = s1 = s2 = s3 = splat(0.0)
                for i in range(starts[p], starts[p + 1]):
                    at, w = pairs[i, 0] * channels, load(u, filters + pairs[i, 1] * LANES)
                    s0, s1 = s0 + load(x, x0 + at) * w, s1 + load(x, x1 + at) * w
                    s2, s3 = s2 + load(x, x2 + at) * w, s3 + load(x, x3 + at) * w
                store(y, y0 + p * channels, s0)
                store(y, y1 + p * channels, s1)
                store(y, y2 + p * channels, s2)
                store(y, y3 + p * channels, s3)


@Kernel
def _correlate(
    parts: int, count: int, channels: int, starts: Any, pairs: Any, x: Any, dy: Any, du: Any
) -> None:
    """du[tap] += x[pixel] · dy[p], over the pairs of each p. `du` has a stretch per thread."""
    for part in prange(parts):
        blocks = (channels + LANES - 1) // LANES
        jobs = (count + _IMAGES - 1) // _IMAGES * blocks
        for job in range(jobs * part // parts, jobs * (part + 1) // parts):
            block, channel, first = _locate(job, channels)
            x0, x1, x2, x3 = _starts(x, count, first, channel)
            y0, y1, y2, y3 = _starts(dy, count, first, channel)
            filters = (part * blocks + block) * (du.size // parts // blocks)
            for p in range(starts.size - 1):
                g0 = load(dy, y0 + p * channels)
                g1 = load(dy, y1 + p * channels) if first + 1 < count else splat(0.0)
                g2 = load(dy, y2 + p * channels) if first + 2 < count else splat(0.0)
                g3 = load(dy, y3 + p * channels) if first + 3 < count else splat(0.0)
                for i in range(starts[p], starts[p + 1]):
                    at, own = pairs[i, 0] * channels, filters + pairs[i, 1] * LANES
                    total = load(du, own) + load(x, x0 + at) * g0 + load(x, x1 + at) * g1
                    store(du, own, total + load(x, x2 + at) * g2 + load(x, x3 + at) * g3)
