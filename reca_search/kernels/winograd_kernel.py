"""Winograd's F(4×4, 3×3) on a CPU (Lavin and Gray, 2016): 36 products per tile in place of 144.

A 6×6 tile d of the image and a filter g give the 4×4 outputs Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A. Summed over
channels, each of the 36 points is a matrix product. A batch of tiles goes through all three stages
while it is in cache. Images are flat channels-last arrays; a batch of transformed tiles is laid
out as [point][channel vector][tile][lane], and filters as [point][output vector][input][lane].
"""

from typing import Any

from numba import prange

from reca_search.kernels.launch import Kernel, inlined
from reca_search.kernels.vectors import (
    LANES,
    WHOLE_REGISTERS,
    load,
    load_one,
    load_some,
    prefetch,
    scratch,
    splat,
    store,
    store_some,
)

POINTS = 36
BATCH = 48  # tiles; a multiple of `_TILES`
# The sums that `_filter` and `_correlate` keep at once: enough to hide the latency of a
# multiply-add, in the registers that there are. Padding the inputs to `INPUTS` suits any CPU.
INPUTS = 8
_TILES, _INPUTS = (8, INPUTS) if WHOLE_REGISTERS else (6, INPUTS // 2)
_AHEAD = 16  # tiles
_TILE = POINTS * LANES
_SLAB = BATCH * LANES


@inlined
def _four(array: Any, at: int, step: int) -> Any:
    far = at + 2 * step
    return load(array, at), load(array, at + step), load(array, far), load(array, far + step)


@inlined
def _six(array: Any, at: int, step: int) -> Any:
    d0, d1, d2, d3 = _four(array, at, step)
    return d0, d1, d2, d3, load(array, at + 4 * step), load(array, at + 5 * step)


@inlined
def _store_four(array: Any, at: int, step: int, vectors: Any) -> None:
    store(array, at, vectors[0])
    store(array, at + step, vectors[1])
    store(array, at + 2 * step, vectors[2])
    store(array, at + 3 * step, vectors[3])


@inlined
def _store_six(array: Any, at: int, step: int, vectors: Any) -> None:
    _store_four(array, at, step, vectors[:4])
    store(array, at + 4 * step, vectors[4])
    store(array, at + 5 * step, vectors[5])


@inlined
def _b_transposed(vectors: Any) -> Any:
    d0, d1, d2, d3, d4, d5 = vectors
    a, b, c, d = d4 - 4.0 * d2, d3 - 4.0 * d1, d4 - d2, d3 - d1
    return 4.0 * (d0 - d2) + c, a + b, a - b, c + 2.0 * d, c - 2.0 * d, (d5 - d3) - 4.0 * d


@inlined
def _a(vectors: Any) -> Any:
    d0, d1, d2, d3 = vectors
    a, b, c, d = d0 + d2, d1 + d3, d0 + 4.0 * d2, d1 + 4.0 * d3
    return d0, a + b, a - b, c + 2.0 * d, c - 2.0 * d, d3


@inlined
def _a_transposed(vectors: Any) -> Any:
    m0, m1, m2, m3, m4, m5 = vectors
    a, b, c, d = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return m0 + a + c, b + 2.0 * d, a + 4.0 * c, b + 8.0 * d + m5


@inlined
def _locate(tile: int, height: int, width: int) -> Any:
    """A tile's place: the first row of its image, its top and left, and the image's size."""
    across, down = (width + 3) // 4, (height + 3) // 4
    row = tile // across
    return row // down * height, row % down * 4, (tile - row * across) * 4, height, width


@inlined
def _line(place: Any, i: int, channels: int, channel: int) -> Any:
    """Row i of a tile: where the image's row starts, its width (0 outside), and the tile's left."""
    origin, top, left, height, width = place
    start = (origin + top + i) * width * channels + channel
    return start, width if 0 <= top + i < height else 0, left, channels


@inlined
def _pixel(image: Any, line: Any, j: int) -> Any:
    """A vector of the line's pixel j. Lanes past its channels hold values that are never used."""
    start, width, left, channels = line
    if not 0 <= left + j < width:
        return splat(0.0)
    at = start + (left + j) * channels
    return load(image, at) if at + LANES <= image.size else load_some(image, at, image.size - at)


@inlined
def _pixels(image: Any, line: Any) -> Any:
    p0, p1 = _pixel(image, line, 0), _pixel(image, line, 1)
    return p0, p1, _pixel(image, line, 2), _pixel(image, line, 3)


@inlined
def _put(image: Any, line: Any, j: int, count: int, value: Any) -> None:
    """Store `count` channels of pixel j. Lanes past them may spill onto a pixel written later."""
    start, width, left, channels = line
    if left + j >= width:
        return
    if count >= LANES or (j < 3 and left + j + 1 < width and count + channels >= LANES):
        store(image, start + (left + j) * channels, value)
    else:
        store_some(image, start + (left + j) * channels, count, value)


@inlined
def _fetch(image: Any, place: Any, channels: int, channel: int) -> None:
    """Prefetch as much as a tile holds, further on. The CPU does not foresee a walk by tiles."""
    origin, top, left, _, width = place
    passed = (origin + top) * width + 4 * left  # the pixels of all earlier tiles
    for i in range(16):
        prefetch(image, (passed + 16 * _AHEAD) * channels + 16 * channel + i * LANES)


@inlined
def _read(image: Any, place: Any, channels: int, channel: int, half: Any, target: Any) -> None:
    """Bᵀ d B, for the tile with a border of one pixel."""
    work, at, point = target
    _fetch(image, place, channels, channel)
    for i in range(6):
        line = _line(place, i - 1, channels, channel)
        d1, d2, d3, d4 = _pixels(image, line)
        row = (_pixel(image, line, -1), d1, d2, d3, d4, _pixel(image, line, 4))
        _store_six(half, i * LANES, 6 * LANES, _b_transposed(row))
    for j in range(6):
        _store_six(work, at + j * point, 6 * point, _b_transposed(_six(half, 6 * LANES * j, LANES)))


@inlined
def _write(image: Any, place: Any, channels: int, channel: int, half: Any, source: Any) -> None:
    """Aᵀ m A, into the image."""
    work, at, point = source
    _fetch(image, place, channels, channel)
    for j in range(6):
        column = _a_transposed(_six(work, at + j * point, 6 * point))
        _store_four(half, j * LANES, 6 * LANES, column)
    for i in range(4):
        line, count = _line(place, i, channels, channel), channels - channel
        y0, y1, y2, y3 = _a_transposed(_six(half, 6 * LANES * i, LANES))
        _put(image, line, 0, count, y0)
        _put(image, line, 1, count, y1)
        _put(image, line, 2, count, y2)
        _put(image, line, 3, count, y3)


@inlined
def _unwrite(image: Any, place: Any, channels: int, channel: int, half: Any, target: Any) -> None:
    """A y Aᵀ, from the image: the adjoint of `_write`."""
    work, at, point = target
    _fetch(image, place, channels, channel)
    for i in range(4):
        row = _a(_pixels(image, _line(place, i, channels, channel)))
        _store_six(half, i * LANES, 4 * LANES, row)
    for j in range(6):
        _store_six(work, at + j * point, 6 * point, _a(_four(half, 4 * LANES * j, LANES)))


@inlined
def _accumulate(sums: Any, count: int, work: Any, at: int, step: int, row: Any) -> None:
    """sums[i] += work[at + i · step] · row. With a constant `count`, `sums` stays in registers."""
    for i in range(count):
        store(sums, i * LANES, load(sums, i * LANES) + load_one(work, at + i * step) * row)


@inlined
def _filter(work: Any, v: int, u: Any, u0: int, m: int, inputs: int, tiles: int) -> None:
    """m[tile] = Σ v[tile, input] · u[input], for one point and one output vector."""
    sums = scratch(_TILE)
    for tile in range(0, tiles * LANES, _TILES * LANES):
        for i in range(_TILES):
            store(sums, i * LANES, splat(0.0))
        for block in range(0, inputs, LANES):
            a, b = v + block // LANES * _SLAB + tile, u0 + block * LANES
            for lane in range(min(LANES, inputs - block)):
                _accumulate(sums, _TILES, work, a + lane, LANES, load(u, b + lane * LANES))
        for i in range(_TILES):
            store(work, m + tile + i * LANES, load(sums, i * LANES))


@inlined
def _correlate(work: Any, v: int, du: Any, u0: int, m: int, inputs: int, tiles: int) -> None:
    """du[input] += Σ v[tile, input] · m[tile]: the adjoint of `_filter` in u."""
    sums = scratch(_TILE)
    for first in range(0, inputs, _INPUTS):
        a, at = v + first // LANES * _SLAB + first % LANES, u0 + first * LANES
        for i in range(_INPUTS):
            store(sums, i * LANES, load(du, at + i * LANES))
        for tile in range(0, tiles * LANES, LANES):
            _accumulate(sums, _INPUTS, work, a + tile, 1, load(work, m + tile))
        for i in range(_INPUTS):
            store(du, at + i * LANES, load(sums, i * LANES))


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
                place = _locate(first + tile, height, width)
                for c in range(0, inputs, LANES):
                    _read(
                        image, place, inputs, c, half, (work, v + c * BATCH + tile * LANES, point)
                    )
            at = 0
            for p in range(0, POINTS * point, point):
                for c in range(0, outputs, LANES):
                    _filter(work, v + p, u, at, m + p + c * BATCH, inputs, tiles)
                    at += panel
            for tile in range(tiles):
                place = _locate(first + tile, height, width)
                # Last channels first, so that what `_put` spills is overwritten.
                for c in range((outputs - 1) // LANES * LANES, -1, -LANES):
                    products = (work, m + c * BATCH + tile * LANES, point)
                    _write(out, place, outputs, c, half, products)
                    if partner.size:
                        _unwrite(partner, place, outputs, c, half, products)
            if partner.size:
                at = part * u.size
                for p in range(0, POINTS * point, point):
                    for c in range(0, outputs, LANES):
                        _correlate(work, v + p, du, at, m + p + c * BATCH, inputs, tiles)
                        at += panel
