"""Batch norm, a residual add and an activation as one autograd node that saves only its inputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from reca_search.activations import kernels
from reca_search.activations.kernels import FIRST, MEAN, ROWS, SCALE, SHIFT
from reca_search.activations.launch import kernels_serve, parts_for
from reca_search.activations.vectors import LANES

Array = NDArray[np.float32]
_NONE = np.empty(0, np.float32)


@dataclass(frozen=True)
class Formula:
    """An activation as the kernels know it, beside its definition in plain torch operations."""

    kind: int
    definition: Callable[..., Tensor]  # of the input and the parameters
    floors: tuple[float, ...] = ()  # the least value of each parameter


def fused(
    formula: Formula,
    x: Tensor,
    parameters: Sequence[Tensor] = (),
    norm: nn.BatchNorm2d | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """formula(norm(x) + residual, *parameters), for tensors of which `kernels_serve` holds.

    The parameters have one shape, which broadcasts to that of x. The residual has the shape of x.
    """
    weight, bias = (None, None) if norm is None else (norm.weight, norm.bias)
    output: Tensor = _Fused.apply(formula, norm, x, residual, weight, bias, *parameters)
    return output


def _lanes_for(period: int) -> int:
    """The length of a row: whole periods, whole vectors, and about a block if that is more."""
    unit = math.lcm(period, LANES)
    return unit * max(1, kernels.BLOCK // unit)


class _Layout:
    """A tensor's axes in memory order, and the rows of lanes in which the kernels read it."""

    def __init__(self, x: Tensor, parameter_shape: Sequence[int], channels_last: bool) -> None:
        axes = range(x.dim())
        if channels_last:
            self.order = [0, *axes[2:], 1]
        else:
            self.order = sorted(axes, key=x.stride, reverse=True)
        self.inverse = sorted(axes, key=self.order.__getitem__)
        self.aligned = aligned = [1] * (x.dim() - len(parameter_shape)) + [*parameter_shape]
        varies = [aligned[axis] > 1 or (channels_last and axis == 1) for axis in self.order]
        self.outer = varies.index(True) if any(varies) else x.dim()
        # The parameters repeat after the axes of `period`.
        self.period = [x.shape[axis] for axis in self.order[self.outer :]]
        self.lanes = _lanes_for(math.prod(self.period))
        self.size = x.numel()
        self.parts = parts_for(self.size)

    def flat(self, tensor: Tensor | None) -> Array:
        if tensor is None:
            return _NONE
        values = tensor.detach().permute(self.order).contiguous().numpy().reshape(-1)
        return np.pad(values, (0, self._padding(values.size))) if self.size % LANES else values

    def empty(self, shape: Sequence[int]) -> tuple[Tensor, Array]:
        """A new tensor in this order, and its memory as `flat` would give it."""
        size = math.prod(shape)
        memory = torch.empty(size + self._padding(size), dtype=torch.float32, device="cpu")
        ordered = memory[:size].view([shape[axis] for axis in self.order])
        # Detached, because autograd forbids changing in place a view made in here.
        return ordered.permute(self.inverse).detach(), memory.numpy()

    def _padding(self, size: int) -> int:
        """The zeros that complete the last vector; twice as many for a two-way output."""
        return -self.size % LANES * (size // self.size)

    def spread(self, parameter: Tensor, floor: float, row: Array) -> None:
        """Fill a row of the table with a parameter."""
        values = parameter.detach().numpy().reshape(self.aligned).transpose(self.order)
        row.reshape(-1, *self.period)[:] = np.maximum(values[(0,) * self.outer], floor)

    def gather(self, row: Array, shape: Sequence[int]) -> Tensor:
        """The inverse of `spread` for a gradient."""
        inner = self.order[self.outer :]
        shared = [place + 1 for place, axis in enumerate(inner) if self.aligned[axis] == 1]
        total = torch.from_numpy(np.asarray(row.reshape(-1, *self.period).sum((0, *shared))))
        total = total.reshape([self.aligned[axis] for axis in self.order])
        return total.permute(self.inverse).reshape(shape)


def _statistics(norm: Any, x: Array, layout: _Layout) -> tuple[Array, Array]:
    """The mean and variance that `norm` divides by. In training, its running ones are updated."""
    running_mean, running_variance = norm.running_mean.numpy(), norm.running_var.numpy()
    if not norm.training:
        return running_mean.copy(), running_variance.copy()
    channels = len(running_mean)
    count = layout.size // channels
    pivot = x[: layout.size].reshape(count, channels)[:: count // 13 + 1].mean(0)
    if x.size > layout.size:
        x[layout.size :] = np.resize(pivot, x.size - layout.size)  # so padding adds to no sum
    lanes = _lanes_for(channels)
    sums = np.zeros((layout.parts, 2, lanes // channels, channels), np.float32)
    kernels.moments(layout.parts, lanes, x, np.tile(pivot, lanes // channels), sums.reshape(-1))
    offset, square = sums.sum((0, 2)) / count
    mean, variance = pivot + offset, np.maximum(square - offset * offset, 0)
    running_mean += norm.momentum * (mean - running_mean)
    running_variance += norm.momentum * (variance * (count / (count - 1)) - running_variance)
    norm.num_batches_tracked.add_(1)
    return mean, variance


class _Fused(torch.autograd.Function):
    @staticmethod
    @np.errstate(all="ignore")  # like torch, pass on infinities without a warning
    def forward(ctx: Any, formula: Formula, norm: Any, *inputs: Any) -> Tensor:
        x, residual, weight, bias, *parameters = inputs
        two_way = formula.kind == kernels.TWO_WAY
        shape = parameters[0].shape if parameters else ()
        layout = _Layout(x, shape, channels_last=norm is not None or two_way)
        flat = layout.flat(x)
        table = np.empty((FIRST + max(1, len(parameters)), layout.lanes), np.float32)
        table[FIRST] = 1  # which makes SWISH without a parameter the plain swish
        for row, (parameter, floor) in enumerate(zip(parameters, formula.floors, strict=True)):
            layout.spread(parameter, floor, table[FIRST + row])
        if norm is None:
            table[MEAN], table[SCALE], table[SHIFT] = 0, 1, 0
        else:
            mean, variance = _statistics(norm, flat, layout)
            inverse_std = (variance + norm.eps) ** -0.5
            by_channel = table.reshape(len(table), -1, len(mean))
            by_channel[MEAN] = mean
            by_channel[SCALE] = weight.detach().numpy() * inverse_std
            by_channel[SHIFT] = bias.detach().numpy()
            ctx.norm = (mean, variance, inverse_std, norm.training, norm.eps)
        y, flat_y = layout.empty((len(x), 2 * x.shape[1], *x.shape[2:]) if two_way else x.shape)
        arrays = (flat, layout.flat(residual), table.reshape(-1), flat_y)
        kernels.forward(layout.parts, layout.lanes, formula.kind, *arrays)
        ctx.formula, ctx.layout, ctx.table = formula, layout, table
        ctx.save_for_backward(*inputs)
        return y

    @staticmethod
    @np.errstate(all="ignore")
    def backward(ctx: Any, *dy: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled() or not kernels_serve(dy[0]):
            return None, None, *_plain_gradients(ctx, dy[0])
        x, residual, weight, _, *parameters = ctx.saved_tensors
        layout: _Layout = ctx.layout
        flat, (dz, flat_dz) = layout.flat(x), layout.empty(x.shape)
        sums = np.zeros((layout.parts, ROWS, layout.lanes), np.float32)
        arrays = (flat, layout.flat(residual), ctx.table.reshape(-1), layout.flat(dy[0]))
        kernels.backward(
            layout.parts, layout.lanes, ctx.formula.kind, *arrays, flat_dz, sums.reshape(-1)
        )
        totals = sums.sum(0)
        d_parameters = [layout.gather(totals[FIRST + i], p.shape) for i, p in enumerate(parameters)]
        d_residual = None if residual is None else dz
        if weight is None:
            return None, None, dz, d_residual, None, None, *d_parameters

        mean, _, inverse_std, training, _ = ctx.norm
        by_channel = totals[:FIRST].reshape(FIRST, -1, len(mean)).sum(1)
        d_weight, d_bias = by_channel[SCALE] * inverse_std, by_channel[SHIFT]
        scale = ctx.table[SCALE, : len(mean)]
        # In training the mean and the variance depend on x too.
        through_statistics = -scale * (len(mean) / layout.size if training else 0)
        lanes = _lanes_for(len(mean))
        table = np.empty((FIRST + 1, lanes // len(mean), len(mean)), np.float32)
        table[MEAN], table[SCALE] = mean, scale
        table[SHIFT] = through_statistics * d_bias
        table[FIRST] = through_statistics * d_weight * inverse_std
        dx, flat_dx = (dz, flat_dz) if residual is None else layout.empty(x.shape)
        kernels.through_norm(layout.parts, lanes, flat, table.reshape(-1), flat_dz, flat_dx)
        d_norm = torch.from_numpy(d_weight), torch.from_numpy(d_bias)
        return None, None, dx, d_residual, *d_norm, *d_parameters


def _plain_gradients(ctx: Any, dy: Tensor) -> list[Tensor | None]:
    """The gradients by the plain definition, which can be differentiated again."""
    with torch.enable_grad():
        # x may be computed from the residual; through views, that path is not counted twice.
        inputs: list[Any] = [None if t is None else t.view_as(t) for t in ctx.saved_tensors]
        z, residual, weight, bias, *parameters = inputs
        if weight is not None:
            mean, variance, _, training, eps = ctx.norm
            fixed = (None, None) if training else (torch.tensor(mean), torch.tensor(variance))
            z = nn.functional.batch_norm(z, *fixed, weight, bias, training, eps=eps)
        y = ctx.formula.definition(z if residual is None else z + residual, *parameters)
    wanted = [t for t, needed in zip(inputs, ctx.needs_input_grad[2:], strict=True) if needed]
    found = iter(torch.autograd.grad(y, wanted, dy, create_graph=torch.is_grad_enabled()))
    return [next(found) if needed else None for needed in ctx.needs_input_grad[2:]]
