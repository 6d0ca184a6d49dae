"""Batch norm, a residual add and an activation as one autograd node that saves only its inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reca_search.kernels import elementwise
from reca_search.kernels.elementwise import FIRST, MEAN, SCALE, SHIFT
from reca_search.kernels.launch import kernels_serve
from reca_search.kernels.layout import Array, Layout, Rows


@dataclass(frozen=True)
class Formula:
    """An activation as the kernels know it, beside its definition in plain torch operations."""

    kind: int
    definition: Callable[..., Tensor]  # of the input and the parameters
    floors: tuple[float, ...] = ()  # the least value of each parameter


IDENTITY = Formula(elementwise.IDENTITY, torch.clone)


@dataclass(frozen=True)
class Norm:
    """The arguments of `torch.nn.functional.batch_norm`, after its input."""

    running_mean: Any
    running_var: Any
    weight: Any = None
    bias: Any = None
    training: bool = False
    momentum: Any = 0.1
    eps: float = 1e-5

    def takes(self, x: Tensor) -> bool:
        """Whether the kernels can compute this norm of x."""
        own = self.running_mean, self.running_var, self.weight, self.bias
        return (
            kernels_serve(x, *own)
            and x.dim() == 4
            and all(tensor is not None and tensor.shape == x.shape[1:2] for tensor in own)
            and x.numel() > x.shape[1]
            and isinstance(self.momentum, float | int)
        )


def fused(
    formula: Formula,
    x: Tensor,
    parameters: Sequence[Tensor] = (),
    norm: Norm | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """formula(norm(x) + residual, *parameters), for tensors of which `kernels_serve` holds.

    The parameters have one shape, which broadcasts to that of x. The residual has the shape of x.
    """
    weight, bias = (None, None) if norm is None else (norm.weight, norm.bias)
    output: Tensor = _Fused.apply(formula, norm, x, residual, weight, bias, *parameters)
    return output


def _statistics(norm: Norm, x: Array, layout: Layout) -> tuple[Array, Array]:
    """The mean and variance that `norm` divides by. In training, its running ones are updated."""
    running_mean, running_variance = (
        tensor.detach().numpy() for tensor in (norm.running_mean, norm.running_var)
    )
    if not norm.training:
        return running_mean.copy(), running_variance.copy()
    channels = len(running_mean)
    count = layout.size // channels
    # Measured from a pivot near the mean, the variance does not cancel away.
    pivot = x[: layout.size].reshape(count, channels)[:: count // 13 + 1].mean(0)
    if x.size > layout.size:
        x[layout.size :] = np.resize(pivot, x.size - layout.size)  # so padding adds to no sum
    rows = Rows(channels, layout.rows.parts)
    elementwise.moments(rows.parts, rows.lanes, x, rows.table({MEAN: pivot}), sums := rows.sums())
    offset, square = (rows.total(sums, entry, channels) / count for entry in (SHIFT, SCALE))
    mean, variance = pivot + offset, np.maximum(square - offset * offset, 0)
    running_mean += norm.momentum * (mean - running_mean)
    running_variance += norm.momentum * (variance * (count / (count - 1)) - running_variance)
    return mean, variance


class _Fused(torch.autograd.Function):
    @staticmethod
    @np.errstate(all="ignore")  # like torch, pass on infinities without a warning
    def forward(ctx: Any, formula: Formula, norm: Any, *inputs: Any) -> Tensor:
        x, residual, weight, bias, *parameters = inputs
        two_way = formula.kind == elementwise.TWO_WAY
        shape = parameters[0].shape if parameters else ()
        layout = Layout(x, shape, channels_last=norm is not None or two_way)
        rows, flat = layout.rows, layout.flat(x)
        # With FIRST at 1, SWISH without a parameter is the plain swish.
        entries: dict[int, Any] = {MEAN: 0.0, SCALE: 1.0, SHIFT: 0.0, FIRST: 1.0}
        entries.update(enumerate(map(layout.spread, parameters, formula.floors), FIRST))
        if norm is not None:
            mean, variance = _statistics(norm, flat, layout)
            scale = weight.detach().numpy() * (variance + norm.eps) ** -0.5
            entries.update({MEAN: mean, SCALE: scale, SHIFT: bias.detach().numpy()})
            ctx.norm = (mean, variance, scale, norm.training, norm.eps)
        table = rows.table(entries)
        y, flat_y = layout.empty((len(x), 2 * x.shape[1], *x.shape[2:]) if two_way else x.shape)
        arrays = (flat, layout.flat(residual), table, flat_y)
        elementwise.forward(rows.parts, rows.lanes, formula.kind, *arrays)
        ctx.formula, ctx.layout, ctx.table = formula, layout, table
        ctx.save_for_backward(*inputs)
        return y

    @staticmethod
    @np.errstate(all="ignore")
    def backward(ctx: Any, *dy: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled() or not kernels_serve(dy[0]):
            return None, None, *_plain_gradients(ctx, dy[0])
        x, residual, weight, _, *parameters = ctx.saved_tensors
        layout: Layout = ctx.layout
        rows, flat, (dz, flat_dz) = layout.rows, layout.flat(x), layout.empty(x.shape)
        arrays = (flat, layout.flat(residual), ctx.table, layout.flat(dy[0]), flat_dz)
        elementwise.backward(rows.parts, rows.lanes, ctx.formula.kind, *arrays, sums := rows.sums())
        d_parameters = [layout.gather(sums, FIRST + i) for i in range(len(parameters))]
        d_residual = None if residual is None else dz
        if weight is None:
            return None, None, dz, d_residual, None, None, *d_parameters

        mean, variance, scale, training, eps = ctx.norm
        channels, inverse_std = len(mean), (variance + eps) ** -0.5
        d_weight = rows.total(sums, SCALE, channels) * inverse_std
        d_bias = rows.total(sums, SHIFT, channels)
        # In training the mean and the variance depend on x too.
        pull = -scale * (channels / layout.size if training else 0)
        rows = Rows(channels, rows.parts)
        table = rows.table(
            {MEAN: mean, SCALE: scale, SHIFT: pull * d_bias, FIRST: pull * d_weight * inverse_std}
        )
        dx, flat_dx = (dz, flat_dz) if residual is None else layout.empty(x.shape)
        elementwise.through_norm(rows.parts, rows.lanes, flat, table, flat_dz, flat_dx)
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
            mean, variance = (None if training else torch.tensor(a) for a in (mean, variance))
            z = nn.functional.batch_norm(z, mean, variance, weight, bias, training, eps=eps)
        y = ctx.formula.definition(z if residual is None else z + residual, *parameters)
    wanted = [t for t, needed in zip(inputs, ctx.needs_input_grad[2:], strict=True) if needed]
    found = iter(torch.autograd.grad(y, wanted, dy, create_graph=torch.is_grad_enabled()))
    return [next(found) if needed else None for needed in ctx.needs_input_grad[2:]]
