"""The passes over memory that make up batch norm, a residual add and an activation on a CPU.

A tensor is a flat array of whole vectors, read as rows of `lanes` floats. `table` has one such row for each of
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
    odds,
    scratch,
    store,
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
BLOCK = 256
# ReCA's intermediate values for one block: e = exp(−p), the terms' logarithms, and the terms.
_E, _LOG_TANH, _LOG_SIGMOID, _TANH, _SIGMOID, _TERMS = range(0, 6 * BLOCK, BLOCK)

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


@Kernel
def moments(parts: int, lanes: int, x: Any, pivot: Any, sums: Any) -> None:
    """Sum x − pivot and its square. A pivot near the mean keeps the variance from cancelling."""
    for part in prange(parts):
        first, last = _span(part, parts, x.size, lanes)
        for row in range(first, last, lanes):
            for lane in range(0, min(lanes, x.size - row), LANES):
                at = 2 * lanes * part + lane
                d = load(x, row + lane) - load(pivot, lane)
                _add(sums, at, d)
                _add(sums, at + lanes, d * d)


@inlined
def _input(x: Any, residual: Any, row: int, table: Any, lane: int, lanes: int) -> tuple[Any, Any]:
    """The activation's input z, and x − mean."""
    i = row + lane
    centred = load(x, i) - load(table, MEAN * lanes + lane)
    z = centred * load(table, SCALE * lanes + lane) + load(table, SHIFT * lanes + lane)
    if residual.size:
        z += load(residual, i)
    return z, centred


@inlined
def _reca_terms(
    x: Any, residual: Any, row: int, table: Any, block: int, end: int, lanes: int, terms: Any
) -> None:
    """Fill `terms` for one block of a row.

    As one expression this is a chain of some fifty operations, each waiting for the last. As short
    loops, whose iterations the CPU overlaps, it takes half the time.
    """
    for lane in range(block, end, LANES):
        z, _ = _input(x, residual, row, table, lane, lanes)
        store(terms, _E + lane - block, _exp2(where_above(z, 0.0, z, 0.0) * -_LOG2_E))
    for at in range(0, end - block, LANES):
        e = load(terms, _E + at)
        store(terms, _LOG_TANH + at, _minus_log2_1p(e * e))
        store(terms, _LOG_SIGMOID + at, _minus_log2_1p(e))
    for at in range(0, end - block, LANES):
        beta = load(table, SECOND * lanes + block + at)
        delta = load(table, THIRD * lanes + block + at)
        store(terms, _TANH + at, _exp2(beta * load(terms, _LOG_TANH + at)))
        store(terms, _SIGMOID + at, _exp2(delta * load(terms, _LOG_SIGMOID + at)))


@Kernel
def forward(parts: int, lanes: int, kind: int, x: Any, residual: Any, table: Any, y: Any) -> None:
    """y = f((x − mean) · scale + shift + residual). An empty `residual` is none."""
    for part in prange(parts):
        terms = scratch(_TERMS)
        first, last = _span(part, parts, x.size, lanes)
        for block in range(0, lanes, BLOCK):
            for row in range(first, last, lanes):
                end = min(block + BLOCK, lanes, x.size - row)
                if kind == RECA:
                    _reca_terms(x, residual, row, table, block, end, lanes, terms)
                for lane in range(block, end, LANES):
                    i = row + lane
                    z, _ = _input(x, residual, row, table, lane, lanes)
                    value = z if kind == IDENTITY else where_above(z, 0.0, z, 0.0)
                    if kind == RECA:
                        both = load(terms, _TANH + lane - block) + load(
                            terms, _SIGMOID + lane - block
                        )
                        value *= load(table, FIRST * lanes + lane) * both
                    elif kind == PRELU:
                        value = where_above(z, 0.0, z, z * load(table, FIRST * lanes + lane))
                    elif kind == SWISH:
                        value = z * _sigmoid(z * load(table, FIRST * lanes + lane))
                    if kind == TWO_WAY:
                        other = where_above(z, 0.0, 0.0, 0.0 - z)
                        store(y, 2 * i, zip_low(value, other))
                        store(y, 2 * i + LANES, zip_high(value, other))
                    else:
                        store(y, i, value)


@inlined
def _reca_gradient(
    z: Any, g: Any, table: Any, lane: int, lanes: int, terms: Any, place: int, sums: Any, at: int
) -> Any:
    p, e = where_above(z, 0.0, z, 0.0), load(terms, _E + place)
    tanh_term, sigmoid_term = load(terms, _TANH + place), load(terms, _SIGMOID + place)
    both, gp, ee = tanh_term + sigmoid_term, g * p, e * e
    alpha = load(table, FIRST * lanes + lane)
    # The derivative of σ(p)^δ is δ · σ(p)^δ · (1 − σ(p)), and 1 − σ(p) = e / (1 + e).
    bend = load(table, SECOND * lanes + lane) * (tanh_term + tanh_term) * (ee / (1.0 + ee))
    bend += load(table, THIRD * lanes + lane) * sigmoid_term * (e / (1.0 + e))
    scaled = gp * alpha * _LN_2
    _add(sums, at + FIRST * lanes, gp * both)
    _add(sums, at + SECOND * lanes, scaled * tanh_term * load(terms, _LOG_TANH + place))
    _add(sums, at + THIRD * lanes, scaled * sigmoid_term * load(terms, _LOG_SIGMOID + place))
    return where_above(z, 0.0, g * alpha * (both + p * bend), 0.0)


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
        terms = scratch(_TERMS)
        first, last = _span(part, parts, x.size, lanes)
        for block in range(0, lanes, BLOCK):
            for row in range(first, last, lanes):
                end = min(block + BLOCK, lanes, x.size - row)
                if kind == RECA:
                    _reca_terms(x, residual, row, table, block, end, lanes, terms)
                for lane in range(block, end, LANES):
                    i, at = row + lane, ROWS * lanes * part + lane
                    z, centred = _input(x, residual, row, table, lane, lanes)
                    d = g = load(dy, i)
                    if kind == RECA:
                        d = _reca_gradient(z, g, table, lane, lanes, terms, lane - block, sums, at)
                    elif kind == RELU:
                        d = where_above(z, 0.0, g, 0.0)
                    elif kind == PRELU:
                        _add(sums, at + FIRST * lanes, where_above(z, 0.0, 0.0, g * z))
                        d = where_above(z, 0.0, g, g * load(table, FIRST * lanes + lane))
                    elif kind == SWISH:
                        beta = load(table, FIRST * lanes + lane)
                        s = _sigmoid(z * beta)
                        slope = g * z * (s * (1.0 - s))
                        _add(sums, at + FIRST * lanes, slope * z)
                        d = g * s + slope * beta
                    elif kind == TWO_WAY:
                        low = load(dy, 2 * i)
                        high = load(dy, 2 * i + LANES)
                        d = where_above(z, 0.0, evens(low, high), 0.0)
                        d -= where_above(0.0 - z, 0.0, odds(low, high), 0.0)
                    store(dz, i, d)
                    _add(sums, at + SHIFT * lanes, d)
                    _add(sums, at + SCALE * lanes, d * centred)


@Kernel
def through_norm(parts: int, lanes: int, x: Any, table: Any, dz: Any, dx: Any) -> None:
    """dx = dz · table[SCALE] + (x − table[MEAN]) · table[FIRST] + table[SHIFT]; dx may be dz."""
    for part in prange(parts):
        first, last = _span(part, parts, x.size, lanes)
        for row in range(first, last, lanes):
            for lane in range(0, min(lanes, x.size - row), LANES):
                i = row + lane
                centred = load(x, i) - load(table, MEAN * lanes + lane)
                d = centred * load(table, FIRST * lanes + lane) + load(table, SHIFT * lanes + lane)
                d += load(dz, i) * load(table, SCALE * lanes + lane)
                store(dx, i, d)
