"""Winograd's F(4×4, 3×3) on a CPU (Lavin and Gray, 2016): 36 products per tile in place of 144.

A 6×6 tile d of the image and a filter g give the 4×4 outputs Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A. Summed over
channels, each of the 36 points is a matrix product. A batch of tiles goes through all three stages
while it is in cache. Images are flat channels-last arrays; a batch of transformed tiles is laid
out as [point][channel vector][tile][lane], and filters as [point][output vector][input][lane].
"""

from typing import Any

from numba import prange

from reca_search.activations.launch import Kernel, inlined
from reca_search.activations.vectors import (
    LANES,
    load,
    load_one,
    load_some,
    scratch,
    splat,
    store,
    store_some,
)

POINTS = 36
BATCH = 48  # tiles; a multiple of the six that `_filter` takes at once
_TILE = POINTS * LANES
_SLAB = BATCH * LANES


@inlined
def _b_transposed(
    d0: Any, d1: Any, d2: Any, d3: Any, d4: Any, d5: Any, to: Any, at: int, step: int
) -> None:
    a, b, c, d = d4 - 4.0 * d2, d3 - 4.0 * d1, d4 - d2, d3 - d1
    store(to, at, 4.0 * (d0 - d2) + c)
    store(to, at + step, a + b)
    store(to, at + 2 * step, a - b)
    store(to, at + 3 * step, c + 2.0 * d)
    store(to, at + 4 * step, c - 2.0 * d)
    store(to, at + 5 * step, (d5 - d3) - 4.0 * d)


@inlined
def _a(d0: Any, d1: Any, d2: Any, d3: Any, to: Any, at: int, step: int) -> None:
    even, odd, far_even, far_odd = d0 + d2, d1 + d3, d0 + 4.0 * d2, d1 + 4.0 * d3
    store(to, at, d0)
    store(to, at + step, even + odd)
    store(to, at + 2 * step, even - odd)
    store(to, at + 3 * step, far_even + 2.0 * far_odd)
    store(to, at + 4 * step, far_even - 2.0 * far_odd)
    store(to, at + 5 * step, d3)


@inlined
def _a_transposed(m: Any, at: int, step: int) -> Any:
    m1, m2 = load(m, at + step), load(m, at + 2 * step)
    m3, m4 = load(m, at + 3 * step), load(m, at + 4 * step)
    a, b, c, d = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return load(m, at) + a + c, b + 2.0 * d, a + 4.0 * c, b + 8.0 * d + load(m, at + 5 * step)


@inlined
def _pixel(image: Any, at: int, x: int, width: int, channels: int) -> Any:
    """A vector of pixel x in the row at `at`. Lanes past its channels hold values never used."""
    if not 0 <= x < width:
        return splat(0.0)
    at += x * channels
    return load(image, at) if at + LANES <= image.size else load_some(image, at, image.size - at)


@inlined
def _put(image: Any, at: int, x: int, width: int, channels: int, left: int, value: Any) -> None:
    """Store the `left` channels of pixel x. Lanes past them may spill onto one written later."""
    spills = x % 4 < 3 and x + 1 < width and left + channels >= LANES
    if spills or (x < width and left >= LANES):
        store(image, at + x * channels, value)
    elif x < width:
        store_some(image, at + x * channels, left, value)


@inlined
def _corner(tile: int, height: int, width: int) -> tuple[int, int, int]:
    """The first pixel of a tile's image, and the tile's top and left in it."""
    across, down = (width + 3) // 4, (height + 3) // 4
    row = tile // across
    return row // down * height * width, row % down * 4, (tile - row * across) * 4


@inlined
def _read(
    image: Any,
    corner: Any,
    height: int,
    width: int,
    channels: int,
    channel: int,
    half: Any,
    to: Any,
    at: int,
    point: int,
) -> None:
    """Bᵀ d B, for the tile with a border of one pixel."""
    origin, top, x = corner
    for i in range(6):
        w = width if 0 <= top + i - 1 < height else 0
        row = (origin + (top + i - 1) * width) * channels + channel
        _b_transposed(
            _pixel(image, row, x - 1, w, channels),
            _pixel(image, row, x, w, channels),
            _pixel(image, row, x + 1, w, channels),
            _pixel(image, row, x + 2, w, channels),
            _pixel(image, row, x + 3, w, channels),
            _pixel(image, row, x + 4, w, channels),
            half,
            i * LANES,
            6 * LANES,
        )
    for j in range(6):
        h = 6 * LANES * j
        _b_transposed(
            load(half, h),
            load(half, h + LANES),
            load(half, h + 2 * LANES),
            load(half, h + 3 * LANES),
            load(half, h + 4 * LANES),
            load(half, h + 5 * LANES),
            to,
            at + j * point,
            6 * point,
        )


@inlined
def _write(
    image: Any,
    corner: Any,
    height: int,
    width: int,
    channels: int,
    channel: int,
    half: Any,
    m: Any,
    at: int,
    point: int,
) -> None:
    """Aᵀ m A, into the image."""
    origin, top, x = corner
    for j in range(6):
        y0, y1, y2, y3 = _a_transposed(m, at + j * point, 6 * point)
        store(half, j * LANES, y0)
        store(half, (j + 6) * LANES, y1)
        store(half, (j + 12) * LANES, y2)
        store(half, (j + 18) * LANES, y3)
    for i in range(min(4, height - top)):
        row, left = (origin + (top + i) * width) * channels + channel, channels - channel
        y0, y1, y2, y3 = _a_transposed(half, 6 * LANES * i, LANES)
        _put(image, row, x, width, channels, left, y0)
        _put(image, row, x + 1, width, channels, left, y1)
        _put(image, row, x + 2, width, channels, left, y2)
        _put(image, row, x + 3, width, channels, left, y3)


@inlined
def _unwrite(
    image: Any,
    corner: Any,
    height: int,
    width: int,
    channels: int,
    channel: int,
    half: Any,
    m: Any,
    at: int,
    point: int,
) -> None:
    """A y Aᵀ, from the image: the adjoint of `_write`."""
    origin, top, x = corner
    for i in range(4):
        w = width if top + i < height else 0
        row = (origin + (top + i) * width) * channels + channel
        _a(
            _pixel(image, row, x, w, channels),
            _pixel(image, row, x + 1, w, channels),
            _pixel(image, row, x + 2, w, channels),
            _pixel(image, row, x + 3, w, channels),
            half,
            i * LANES,
            4 * LANES,
        )
    for j in range(6):
        h = 4 * LANES * j
        _a(
            load(half, h),
            load(half, h + LANES),
            load(half, h + 2 * LANES),
            load(half, h + 3 * LANES),
            m,
            at + j * point,
            6 * point,
        )


@inlined
def _filter(v: Any, v0: int, u: Any, u0: int, m: Any, m0: int, inputs: int, tiles: int) -> None:
    """m[tile] = Σ v[tile, input] · u[input], for one point and one output vector."""
    for tile in range(0, tiles * LANES, 6 * LANES):
        s0 = s1 = s2 = s3 = s4 = s5 = splat(0.0)
        for block in range(0, inputs, LANES):
            a, b = v0 + block // LANES * _SLAB + tile, u0 + block * LANES
            for lane in range(min(LANES, inputs - block)):
                row = load(u, b + lane * LANES)
                s0 += load_one(v, a + lane) * row
                s1 += load_one(v, a + lane + LANES) * row
                s2 += load_one(v, a + lane + 2 * LANES) * row
                s3 += load_one(v, a + lane + 3 * LANES) * row
                s4 += load_one(v, a + lane + 4 * LANES) * row
                s5 += load_one(v, a + lane + 5 * LANES) * row
        store(m, m0 + tile, s0)
        store(m, m0 + tile + LANES, s1)
        store(m, m0 + tile + 2 * LANES, s2)
        store(m, m0 + tile + 3 * LANES, s3)
        store(m, m0 + tile + 4 * LANES, s4)
        store(m, m0 + tile + 5 * LANES, s5)


@inlined
def _correlate(v: Any, v0: int, du: Any, u0: int, m: Any, m0: int, inputs: int, tiles: int) -> None:
    """du[input] += Σ v[tile, input] · m[tile]: the adjoint of `_filter` in u."""
    for first in range(0, inputs, 4):
        a, at = v0 + first // LANES * _SLAB + first % LANES, u0 + first * LANES
        s0, s1 = load(du, at), load(du, at + LANES)
        s2, s3 = load(du, at + 2 * LANES), load(du, at + 3 * LANES)
        for tile in range(tiles):
            row = load(m, m0 + tile * LANES)
            s0 += load_one(v, a + tile * LANES) * row
            s1 += load_one(v, a + tile * LANES + 1) * row
            s2 += load_one(v, a + tile * LANES + 2) * row
            s3 += load_one(v, a + tile * LANES + 3) * row
        store(du, at, s0)
        store(du, at + LANES, s1)
        store(du, at + 2 * LANES, s2)
        store(du, at + 3 * LANES, s3)


@Kernel
def convolve(
    parts: int, sizes: Any, image: Any, u: Any, out: Any, partner: Any, du: Any, work: Any
) -> None:
    """out = image ∗ u. Unless `partner` is empty, du += the gradient of ⟨partner, out⟩ in u.

    `du` and `work` hold one stretch per thread.
    """
    for part in prange(parts):
        total, height, width, inputs, outputs = sizes
        half = scratch(_TILE)
        panel = u.size // POINTS // ((outputs + LANES - 1) // LANES)
        point = work.size // parts // POINTS
        v = part * POINTS * point
        m = v + (inputs + LANES - 1) // LANES * _SLAB
        last = total * (part + 1) // parts
        for first in range(total * part // parts, last, BATCH):
            tiles = min(BATCH, last - first)
            for tile in range(tiles):
                corner = _corner(first + tile, height, width)
                for c in range(0, inputs, LANES):
                    _read(
                        image,
                        corner,
                        height,
                        width,
                        inputs,
                        c,
                        half,
                        work,
                        v + c * BATCH + tile * LANES,
                        point,
                    )
            at = 0
            for p in range(0, POINTS * point, point):
                for c in range(0, outputs, LANES):
                    _filter(work, v + p, u, at, work, m + p + c * BATCH, inputs, tiles)
                    at += panel
            for tile in range(tiles):
                corner = _corner(first + tile, height, width)
                # Last channels first, so that what `_put` spills is overwritten.
                for c in range((outputs - 1) // LANES * LANES, -1, -LANES):
                    at = m + c * BATCH + tile * LANES
                    _write(out, corner, height, width, outputs, c, half, work, at, point)
                    if partner.size:
                        _unwrite(partner, corner, height, width, outputs, c, half, work, at, point)
            if partner.size:
                at = part * u.size
                for p in range(0, POINTS * point, point):
                    for c in range(0, outputs, LANES):
                        _correlate(work, v + p, du, at, work, m + p + c * BATCH, inputs, tiles)
                        at += panel
