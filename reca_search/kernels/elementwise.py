"""The passes over memory that make up batch norm, a residual add and an activation on a CPU.

A tensor is a flat array of whole vectors, read as rows of `lanes` floats. For each vector of a row,
`table` holds one vector each of MEAN, SCALE, SHIFT and the activation's parameters, so each is a
plain load whatever the granularity. `sums` is laid out alike, once for each thread.
"""

from typing import Any

from numba import prange

from reca_search.kernels.launch import Kernel, inlined
from reca_search.kernels.vectors import (
    LANES,
    evens,
    load,
    odds,
    prefetch,
    scratch,
    store,
    times_power_of_two,
    where_above,
    zip_high,
    zip_low,
)

# TWO_WAY gives max(0, z) and max(0, −z), interleaved.
IDENTITY, RELU, RECA, PRELU, SWISH, TWO_WAY = range(6)
MEAN, SCALE, SHIFT, FIRST, SECOND, THIRD, ENTRIES = range(7)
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
def _entry(table: Any, lane: int, entry: int) -> Any:
    return load(table, lane * ENTRIES + entry * LANES)


@inlined
def _add(sums: Any, lane: int, entry: int, vector: Any) -> None:
    store(sums, lane * ENTRIES + entry * LANES, _entry(sums, lane, entry) + vector)


@inlined
def _span(part: int, parts: int, size: int, lanes: int) -> tuple[int, int]:
    """The whole rows that one thread takes."""
    rows = (size + lanes - 1) // lanes
    return rows * part // parts * lanes, rows * (part + 1) // parts * lanes


@inlined
def _input(x: Any, residual: Any, row: int, table: Any, lane: int) -> tuple[Any, Any]:
    """The activation's input z, and x − mean."""
    centred = load(x, row + lane) - _entry(table, lane, MEAN)
    z = centred * _entry(table, lane, SCALE) + _entry(table, lane, SHIFT)
    if residual.size:
        z += load(residual, row + lane)
    return z, centred


@inlined
def _reca_terms(
    arrays: Any, row: int, table: Any, block: int, end: int, lanes: int, terms: Any
) -> None:
    """Fill `terms` for one block of a row, and meanwhile fetch that block of the next row.

    As one expression this is a chain of some fifty operations, each waiting for the last. The CPU
    can overlap the iterations of short loops.
    """
    x, residual, dy, out = arrays
    for lane in range(block, end, LANES):
        z, _ = _input(x, residual, row, table, lane)
        store(terms, _E + lane - block, _exp2(where_above(z, 0.0, z, 0.0) * -_LOG2_E))
    for at in range(0, end - block, LANES):
        e = load(terms, _E + at)
        store(terms, _LOG_TANH + at, _minus_log2_1p(e * e))
        store(terms, _LOG_SIGMOID + at, _minus_log2_1p(e))
        prefetch(x, row + lanes + block + at)
        if residual.size:
            prefetch(residual, row + lanes + block + at)
    for at in range(0, end - block, LANES):
        beta, delta = _entry(table, block + at, SECOND), _entry(table, block + at, THIRD)
        store(terms, _TANH + at, _exp2(beta * load(terms, _LOG_TANH + at)))
        store(terms, _SIGMOID + at, _exp2(delta * load(terms, _LOG_SIGMOID + at)))
        prefetch(dy, row + lanes + block + at)
        prefetch(out, row + lanes + block + at)


@inlined
def _reca_gradient(
    z: Any, g: Any, table: Any, lane: int, terms: Any, at: int, sums: Any, own: int
) -> Any:
    """g · ∂f/∂z, with the parameters' gradients added to `sums`."""
    e, tanh_term = load(terms, _E + at), load(terms, _TANH + at)
    sigmoid_term, alpha = load(terms, _SIGMOID + at), _entry(table, lane, FIRST)
    gp, ee = g * where_above(z, 0.0, z, 0.0), e * e
    by_tanh, by_sigmoid, scale = gp * tanh_term, gp * sigmoid_term, alpha * _LN_2
    _add(sums, own, FIRST, by_tanh + by_sigmoid)
    _add(sums, own, SECOND, by_tanh * scale * load(terms, _LOG_TANH + at))
    _add(sums, own, THIRD, by_sigmoid * scale * load(terms, _LOG_SIGMOID + at))
    # The derivative of σ(p)^δ is δ · σ(p)^δ · (1 − σ(p)), and 1 − σ(p) = e / (1 + e).
    d = g * (tanh_term + sigmoid_term)
    d += _entry(table, lane, SECOND) * by_tanh * ((ee + ee) / (1.0 + ee))
    d += _entry(table, lane, THIRD) * by_sigmoid * (e / (1.0 + e))
    return where_above(z, 0.0, alpha * d, 0.0)


@Kernel
def moments(parts: int, lanes: int, x: Any, table: Any, sums: Any) -> None:
    """Sum x − table[MEAN] into SHIFT, and its square into SCALE."""
    for part in prange(parts):
        first, last = _span(part, parts, x.size, lanes)
        for row in range(first, last, lanes):
            for lane in range(0, min(lanes, x.size - row), LANES):
                centred = load(x, row + lane) - _entry(table, lane, MEAN)
                _add(sums, part * lanes + lane, SHIFT, centred)
                _add(sums, part * lanes + lane, SCALE, centred * centred)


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
                    _reca_terms((x, residual, y, y), row, table, block, end, lanes, terms)
                for lane in range(block, end, LANES):
                    z, _ = _input(x, residual, row, table, lane)
                    value = z if kind == IDENTITY else where_above(z, 0.0, z, 0.0)
                    if kind == RECA:
                        at = lane - block
                        both = load(terms, _TANH + at) + load(terms, _SIGMOID + at)
                        value *= _entry(table, lane, FIRST) * both
                    elif kind == PRELU:
                        value = where_above(z, 0.0, z, z * _entry(table, lane, FIRST))
                    elif kind == SWISH:
                        value = z * _sigmoid(z * _entry(table, lane, FIRST))
                    if kind == TWO_WAY:
                        other = where_above(z, 0.0, 0.0, 0.0 - z)
                        store(y, 2 * (row + lane), zip_low(value, other))
                        store(y, 2 * (row + lane) + LANES, zip_high(value, other))
                    else:
                        store(y, row + lane, value)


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
    """The gradient at the activation's input, and the sums for the table's entries."""
    for part in prange(parts):
        terms = scratch(_TERMS)
        first, last = _span(part, parts, x.size, lanes)
        for block in range(0, lanes, BLOCK):
            for row in range(first, last, lanes):
                end = min(block + BLOCK, lanes, x.size - row)
                if kind == RECA:
                    _reca_terms((x, residual, dy, dz), row, table, block, end, lanes, terms)
                for lane in range(block, end, LANES):
                    i, own = row + lane, part * lanes + lane
                    z, centred = _input(x, residual, row, table, lane)
                    d = g = load(dy, i)
                    if kind == RECA:
                        d = _reca_gradient(z, g, table, lane, terms, lane - block, sums, own)
                    elif kind == RELU:
                        d = where_above(z, 0.0, g, 0.0)
                    elif kind == PRELU:
                        _add(sums, own, FIRST, where_above(z, 0.0, 0.0, g * z))
                        d = where_above(z, 0.0, g, g * _entry(table, lane, FIRST))
                    elif kind == SWISH:
                        beta = _entry(table, lane, FIRST)
                        s = _sigmoid(z * beta)
                        slope = g * z * (s * (1.0 - s))
                        _add(sums, own, FIRST, slope * z)
                        d = g * s + slope * beta
                    elif kind == TWO_WAY:
                        low, high = load(dy, 2 * i), load(dy, 2 * i + LANES)
                        d = where_above(z, 0.0, evens(low, high), 0.0)
                        d -= where_above(0.0 - z, 0.0, odds(low, high), 0.0)
                    store(dz, i, d)
                    _add(sums, own, SHIFT, d)
                    _add(sums, own, SCALE, d * centred)


@Kernel
def through_norm(parts: int, lanes: int, x: Any, table: Any, dz: Any, dx: Any) -> None:
    """dx = dz · table[SCALE] + (x − table[MEAN]) · table[FIRST] + table[SHIFT]; dx may be dz."""
    for part in prange(parts):
        first, last = _span(part, parts, x.size, lanes)
        for row in range(first, last, lanes):
            for lane in range(0, min(lanes, x.size - row), LANES):
                centred = load(x, row + lane) - _entry(table, lane, MEAN)
                d = centred * _entry(table, lane, FIRST) + _entry(table, lane, SHIFT)
                store(dx, row + lane, d + load(dz, row + lane) * _entry(table, lane, SCALE))
