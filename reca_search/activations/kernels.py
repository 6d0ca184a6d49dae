"""The passes over memory that make up batch norm, a residual add and an activation on a CPU.

A tensor is a flat array, read as rows of `lanes` floats. `table` has one such row for each of
MEAN, SCALE, SHIFT and the activation's parameters, so every operand is a plain vector load
whatever the granularity. Sums are kept per thread and lane, and the caller adds them up.
"""

from typing import Any

from numba import prange

from reca_search.activations.launch import Kernel, inlined
from reca_search.activations.vectors import (
    LANES,
    evens,
    load,
    load_some,
    odds,
    splat,
    store,
    store_some,
    times_power_of_two,
    where_above,
    zip_high,
    zip_low,
)

# TWO_WAY gives max(0, z) and max(0, −z), interleaved.
IDENTITY, RELU, RECA, PRELU, SWISH, TWO_WAY = range(6)
MEAN, SCALE, SHIFT, FIRST, SECOND, THIRD = range(6)
ROWS = 6
# A pass takes this many lanes of every row before the next ones, so its tables stay in cache.
BLOCK = 512

_LOG2_E = 1.4426950408889634
_LN_2 = 0.6931471805599453
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest whole number in a float's low bits


@inlined
def _exp2(t: Any) -> Any:
    """2ᵗ for t up to 126. The minimax polynomial is exact at 0, and within 1e-7 elsewhere."""
    t = where_above(t, -60.0, t, -60.0)  # so that even its square is not subnormal, which is slow
    rounded = t + _ROUNDER
    f = t - (rounded - _ROUNDER)
    series = ((0.00132647269 * f + 0.00967151266) * f + 0.0555073374) * f + 0.240222421
    return times_power_of_two((series * f + 0.693146978) * f + 1.0, rounded)


@inlined
def _minus_log2_1p(e: Any) -> Any:
    """−log₂(1 + e) for e in [0, 1], by a minimax polynomial, within 2e-6 of its value."""
    series = ((-0.0204012182 * e + 0.0957976619) * e - 0.215284696) * e + 0.339089126
    return (((series * e - 0.47766841) * e + 0.721159479) * e - 1.44269321) * e


@inlined
def _sigmoid(z: Any) -> Any:
    return 1.0 / (1.0 + _exp2(where_above(z, -60.0, z, -60.0) * -_LOG2_E))


@inlined
def _add(sums: Any, index: int, vector: Any) -> None:
    store(sums, index, load(sums, index) + vector)


@inlined
def _span(part: int, parts: int, size: int, lanes: int) -> tuple[int, int]:
    """The whole rows that one thread takes."""
    rows = (size + lanes - 1) // lanes
    return rows * part // parts * lanes, rows * (part + 1) // parts * lanes


@inlined
def _normalised(centred: Any, residual: Any, i: int, table: Any, lane: int, lanes: int) -> Any:
    z = centred * load(table, SCALE * lanes + lane) + load(table, SHIFT * lanes + lane)
    if residual.size:
        z += load_some(residual, i, residual.size - i)
    return z


@Kernel
def moments(parts: int, lanes: int, x: Any, pivot: Any, sums: Any) -> None:
    """Sum x − pivot and its square. A pivot near the mean keeps the variance from cancelling."""
    for part in prange(parts):
        first, last = _span(part, parts, x.size, lanes)
        for row in range(first, last, lanes):
            for lane in range(0, min(lanes, x.size - row), LANES):
                left, at = x.size - row - lane, 2 * lanes * part + lane
                d = load_some(x, row + lane, left) - load_some(pivot, lane, left)
                _add(sums, at, d)
                _add(sums, at + lanes, d * d)


@inlined
def _value(kind: int, z: Any, table: Any, lane: int, lanes: int) -> Any:
    p = where_above(z, 0.0, z, 0.0)
    if kind == RECA:
        e = _exp2(p * -_LOG2_E)
        tanh_term = _exp2(load(table, SECOND * lanes + lane) * _minus_log2_1p(e * e))
        sigmoid_term = _exp2(load(table, THIRD * lanes + lane) * _minus_log2_1p(e))
        return load(table, FIRST * lanes + lane) * (tanh_term + sigmoid_term) * p
    if kind == PRELU:
        return where_above(z, 0.0, z, z * load(table, FIRST * lanes + lane))
    if kind == SWISH:
        return z * _sigmoid(z * load(table, FIRST * lanes + lane))
    return z if kind == IDENTITY else p


@Kernel
def forward(parts: int, lanes: int, kind: int, x: Any, residual: Any, table: Any, y: Any) -> None:
    """y = f((x − mean) · scale + shift + residual). An empty `residual` is none."""
    for part in prange(parts):
        first, last = _span(part, parts, x.size, lanes)
        for block in range(0, lanes, BLOCK):
            for row in range(first, last, lanes):
                for lane in range(block, min(block + BLOCK, lanes, x.size - row), LANES):
                    i, left = row + lane, x.size - row - lane
                    centred = load_some(x, i, left) - load(table, MEAN * lanes + lane)
                    z = _normalised(centred, residual, i, table, lane, lanes)
                    value = _value(kind, z, table, lane, lanes)
                    if kind == TWO_WAY:
                        other = where_above(z, 0.0, 0.0, 0.0 - z)
                        store_some(y, 2 * i, 2 * left, zip_low(value, other))
                        store_some(y, 2 * i + LANES, 2 * left - LANES, zip_high(value, other))
                    else:
                        store_some(y, i, left, value)


@inlined
def _gradient(
    kind: int, z: Any, g: Any, table: Any, lane: int, lanes: int, sums: Any, at: int
) -> Any:
    """g · ∂f/∂z. The parameters' gradients are added to `sums`."""
    if kind == RECA:
        alpha = load(table, FIRST * lanes + lane)
        beta = load(table, SECOND * lanes + lane)
        delta = load(table, THIRD * lanes + lane)
        p = where_above(z, 0.0, z, 0.0)
        e = _exp2(p * -_LOG2_E)
        ee = e * e
        log_tanh, log_sigmoid = _minus_log2_1p(ee), _minus_log2_1p(e)
        tanh_term, sigmoid_term = _exp2(beta * log_tanh), _exp2(delta * log_sigmoid)
        both, gp = tanh_term + sigmoid_term, g * p
        _add(sums, at + FIRST * lanes, gp * both)
        scaled = gp * alpha * _LN_2
        _add(sums, at + SECOND * lanes, scaled * tanh_term * log_tanh)
        _add(sums, at + THIRD * lanes, scaled * sigmoid_term * log_sigmoid)
        bend = (beta + beta) * tanh_term * (ee / (1.0 + ee))
        bend += delta * sigmoid_term * (e / (1.0 + e))
        return where_above(z, 0.0, g * alpha * (both + p * bend), 0.0)
    if kind == PRELU:
        _add(sums, at + FIRST * lanes, where_above(z, 0.0, 0.0, g * z))
        return where_above(z, 0.0, g, g * load(table, FIRST * lanes + lane))
    if kind == SWISH:
        beta = load(table, FIRST * lanes + lane)
        s = _sigmoid(z * beta)
        slope = g * z * (s * (1.0 - s))
        _add(sums, at + FIRST * lanes, slope * z)
        return g * s + slope * beta
    return g if kind == IDENTITY else where_above(z, 0.0, g, 0.0)


@Kernel
def backward(
    parts: int,
    lanes: int,
    kind: int,
    x: Any,
    residual: Any,
    table: Any,
    dy: Any,
    dz: Any,
    sums: Any,
) -> None:
    """The gradient at the activation's input, and the sums for every row of the table."""
    for part in prange(parts):
        first, last = _span(part, parts, x.size, lanes)
        for block in range(0, lanes, BLOCK):
            for row in range(first, last, lanes):
                for lane in range(block, min(block + BLOCK, lanes, x.size - row), LANES):
                    i, left, at = row + lane, x.size - row - lane, ROWS * lanes * part + lane
                    centred = load_some(x, i, left) - load(table, MEAN * lanes + lane)
                    z = _normalised(centred, residual, i, table, lane, lanes)
                    if kind == TWO_WAY:
                        low = load_some(dy, 2 * i, 2 * left)
                        high = load_some(dy, 2 * i + LANES, 2 * left - LANES)
                        d = where_above(z, 0.0, evens(low, high), splat(0.0))
                        d -= where_above(0.0 - z, 0.0, odds(low, high), 0.0)
                    else:
                        d = _gradient(kind, z, load_some(dy, i, left), table, lane, lanes, sums, at)
                    store_some(dz, i, left, d)
                    _add(sums, at + SHIFT * lanes, d)
                    _add(sums, at + SCALE * lanes, d * centred)


@Kernel
def through_norm(parts: int, lanes: int, x: Any, table: Any, dz: Any, dx: Any) -> None:
    """dx = dz · table[SCALE] + (x − table[MEAN]) · table[FIRST] + table[SHIFT]; dx may be dz."""
    for part in prange(parts):
        first, last = _span(part, parts, x.size, lanes)
        for row in range(first, last, lanes):
            for lane in range(0, min(lanes, x.size - row), LANES):
                i, left = row + lane, x.size - row - lane
                centred = load_some(x, i, left) - load(table, MEAN * lanes + lane)
                d = centred * load(table, FIRST * lanes + lane) + load(table, SHIFT * lanes + lane)
                d += load_some(dz, i, left) * load(table, SCALE * lanes + lane)
                store_some(dx, i, left, d)
