"""Causal self-attention over short sequences, on which torch's CPU kernel is slow.

Torch computes the masked half too, and copies the heads apart and together again. Here queries go
in blocks of one vector, each against only the keys up to its end. A block's weights are laid out
as [key][query], so that the softmax runs lane by lane.

A matrix is given as (flat array, (start, row stride, column stride)).
"""

import math
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from reca_search.kernels.elementwise import _exp2
from reca_search.kernels.launch import Kernel, inlined, kernels_serve, parts_for
from reca_search.kernels.vectors import LANES, load, load_one, splat, store, where_above

# The weights are kept for the backward pass, and grow as the square of the length.
_LONGEST = 256
# Below this many values, the time saved would not repay compiling the kernels.
_WORTHWHILE = 2**17
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


def causal_attention(qkv: Tensor, heads: int) -> Tensor:
    """From queries, keys and values side by side (N, T, 3W), the heads' outputs (N, T, W)."""
    _, length, columns = qkv.shape
    if (
        kernels_serve(qkv)
        and length % LANES == columns // (3 * heads) % LANES == 0
        and length <= _LONGEST
        and qkv.numel() >= _WORTHWHILE
    ):
        mixed: Tensor = _Attention.apply(qkv.contiguous(), heads)
        return mixed
    q, k, v = qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    if qkv.is_meta:
        # Memory is estimated here, where torch would keep all the weights, as no real device does.
        mixed, _ = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, True)
    else:
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    return mixed.transpose(1, 2).flatten(2)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, heads: int) -> Tensor:
        count, length, columns = qkv.shape
        weights = qkv.new_empty(count, heads, length, length)
        mixed = qkv.new_empty(count, length, columns // 3)
        _launch(_forward, qkv, weights, mixed)
        ctx.save_for_backward(qkv, weights)
        return mixed

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_mixed: Tensor) -> tuple[Tensor, None]:
        qkv, weights = ctx.saved_tensors
        d_qkv = torch.zeros_like(qkv)
        _launch(_backward, qkv, weights, d_mixed.contiguous(), d_qkv)
        return d_qkv, None


def _launch(kernel: Kernel, qkv: Tensor, weights: Tensor, *others: Tensor) -> None:
    (count, heads, length, _), parts = weights.shape, parts_for(qkv.numel())
    size = qkv.shape[2] // (3 * heads)
    work = qkv.new_empty(parts, (size + length) * LANES).numpy()
    arrays = (tensor.detach().numpy().reshape(-1) for tensor in (qkv, weights, *others))
    kernel(parts, count, heads, length, size, work, *arrays)


@inlined
def _multiply(out: Any, a: Any, b: Any, rows: int, inner: int, columns: int, add: bool) -> None:
    """out = a · b, or with `add` out += a · b. Four rows share each load from b."""
    y, (y_start, y_row, _) = out
    x, (x_start, x_row, x_column) = a
    w, (w_start, w_row, _) = b
    for row in range(0, rows, 4):
        for column in range(0, columns, LANES):
            at = y_start + row * y_row + column
            s0 = s1 = s2 = s3 = splat(0.0)
            if add:
                s0, s1 = load(y, at), load(y, at + y_row)
                s2, s3 = load(y, at + 2 * y_row), load(y, at + 3 * y_row)
            for k in range(inner):
                vector, i = (
                    load(w, w_start + k * w_row + column),
                    x_start + row * x_row + k * x_column,
                )
                s0 += load_one(x, i) * vector
                s1 += load_one(x, i + x_row) * vector
                s2 += load_one(x, i + 2 * x_row) * vector
                s3 += load_one(x, i + 3 * x_row) * vector
            store(y, at, s0)
            store(y, at + y_row, s1)
            store(y, at + 2 * y_row, s2)
            store(y, at + 3 * y_row, s3)


@inlined
def _transpose(block: Any, columns: int, work: Any) -> None:
    """Copy each column of a block of rows to the start of `work`, as a vector."""
    x, (start, stride, _) = block
    for row in range(LANES):
        for column in range(columns):
            work[np.uintp(column * LANES + row)] = x[np.uintp(start + row * stride + column)]


@inlined
def _head(sides: int, side: int, head: int, row: int, shape: Any) -> tuple[int, int, int]:
    """Where a head's rows from `row` on lie, in one of several tensors that are side by side."""
    heads, length, size = shape
    stride = sides * heads * size
    return (head // heads * length + row) * stride + (side * heads + head % heads) * size, stride, 1


@inlined
def _softmax(scores: Any, start: int, first_query: int, scale: float) -> None:
    """Over the keys of one block of queries, in place. `scale` includes log₂e."""
    end = start + (first_query + LANES) * LANES
    for key in range(1, LANES):
        at = start + (first_query + key) * LANES
        store(scores, at, where_above(load(_LANE_NUMBERS, 0), key - 0.5, load(scores, at), -np.inf))
    top, total = load(scores, start), splat(0.0)
    for at in range(start, end, LANES):
        top = where_above(load(scores, at), top, load(scores, at), top)
    for at in range(start, end, LANES):
        power = (load(scores, at) - top) * scale
        weight = where_above(power, -60.0, _exp2(power), 0.0)
        store(scores, at, weight)
        total += weight
    inverse = 1.0 / total
    for at in range(start, end, LANES):
        store(scores, at, load(scores, at) * inverse)


@Kernel
def _forward(
    parts: int,
    count: int,
    heads: int,
    length: int,
    size: int,
    work: Any,
    qkv: Any,
    weights: Any,
    mixed: Any,
) -> None:
    for part in prange(parts):
        shape, own = (heads, length, size), work[part]
        for head in range(np.intp(part), count * heads, parts):
            k, v = (qkv, _head(3, 1, head, 0, shape)), (qkv, _head(3, 2, head, 0, shape))
            for row in range(0, length, LANES):
                _transpose((qkv, _head(3, 0, head, row, shape)), size, own)
                start, keys = (head * length + row) * length, row + LANES
                _multiply(
                    (weights, (start, LANES, 1)), k, (own, (0, LANES, 1)), keys, size, LANES, False
                )
                _softmax(weights, start, row, math.log2(math.e) / math.sqrt(size))
                out = (mixed, _head(1, 0, head, row, shape))
                _multiply(out, (weights, (start, 1, LANES)), v, LANES, keys, size, False)


@Kernel
def _backward(
    parts: int,
    count: int,
    heads: int,
    length: int,
    size: int,
    work: Any,
    qkv: Any,
    weights: Any,
    d_mixed: Any,
    d_qkv: Any,
) -> None:
    for part in prange(parts):
        shape, own = (heads, length, size), work[part]
        # After the transposed block comes the gradient of its weights, and then of its scores.
        after = size * LANES
        ds = own, (after, LANES, 1)
        for head in range(np.intp(part), count * heads, parts):
            k, v = (qkv, _head(3, 1, head, 0, shape)), (qkv, _head(3, 2, head, 0, shape))
            dk, dv = (d_qkv, _head(3, 1, head, 0, shape)), (d_qkv, _head(3, 2, head, 0, shape))
            for row in range(0, length, LANES):
                q, dq = (qkv, _head(3, 0, head, row, shape)), (d_qkv, _head(3, 0, head, row, shape))
                start, keys = (head * length + row) * length, row + LANES
                dy = (d_mixed, _head(1, 0, head, row, shape))
                _multiply(dv, (weights, (start, LANES, 1)), dy, keys, LANES, size, True)
                _transpose(dy, size, own)
                _multiply(ds, v, (own, (0, LANES, 1)), keys, size, LANES, False)
                mean = splat(0.0)
                for at in range(0, keys * LANES, LANES):
                    mean += load(weights, start + at) * load(own, after + at)
                for at in range(0, keys * LANES, LANES):
                    centred = (load(own, after + at) - mean) * (1 / math.sqrt(size))
                    store(own, after + at, load(weights, start + at) * centred)
                _multiply(dq, (own, (after, 1, LANES)), k, LANES, keys, size, False)
                _multiply(dk, ds, q, keys, LANES, size, True)
