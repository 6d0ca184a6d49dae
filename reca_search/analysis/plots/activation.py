"""The ReCA paper's Figures 1 to 3, for any activation. They need torch, and no study."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from torch import Tensor, nn

from reca_search.activations.factory import make_activation
from reca_search.activations.registry import configure
from reca_search.analysis.learned import symbol
from reca_search.analysis.plots.canvas import COLOURS, INK, Chart, panels, plain
from reca_search.errors import InputError
from reca_search.settings import Scalar

# Settings, each with the values to draw. Several settings in one key change together.
Sweep = Mapping[str | tuple[str, ...], Sequence[Scalar]]
Curves = dict[str, Tensor]

HIDDEN = 8  # few enough units that single kinks can be seen


def _module(name: str, settings: Mapping[str, Scalar], channels: int) -> nn.Module:
    return make_activation(configure(name, **settings), (channels,)).double().eval()


def _derivatives(name: str, settings: Mapping[str, Scalar], x: Tensor, order: int) -> Tensor:
    """As (outputs, orders, points): the function, then its derivatives up to `order`."""
    x = x.clone().requires_grad_()
    outputs = []
    for y in _module(name, settings, 1)(x[:, None].clone()).T:
        orders = [y]
        for _ in range(order):
            # Adding a zero that depends on x gives a constant derivative a derivative too.
            orders.append(
                torch.autograd.grad((orders[-1] + 0 * x**2).sum(), x, create_graph=True)[0]
            )
        outputs.append(torch.stack(orders))
    return torch.stack(outputs).detach()


def _curves(
    name: str, settings: Mapping[str, Scalar], swept: Sweep, x: Tensor, order: int
) -> list[Curves]:
    """For each swept key, a curve for each value. With nothing swept, each output alone."""
    if not swept:
        outputs = _derivatives(name, settings, x, order)
        labels = [f"output {i}" for i in range(1, len(outputs) + 1)] if len(outputs) > 1 else [name]
        return [{label: output} for label, output in zip(labels, outputs, strict=True)]
    groups = []
    for key, values in swept.items():
        keys = (key,) if isinstance(key, str) else key
        if not len(values):
            raise InputError(f"the sweep gives no values for {key}")
        groups.append(
            {
                " = ".join([*map(symbol, keys), str(value)]): _derivatives(
                    name, {**settings, **dict.fromkeys(keys, value)}, x, order
                )[0]
                for value in values
            }
        )
    return groups


def _draw(axes: Axes, x: Tensor, curves: Curves, order: int, ordered: bool) -> None:
    ramp = colormaps["viridis"](np.linspace(0, 0.9, len(curves)))
    for index, (label, orders) in enumerate(curves.items()):
        colour = ramp[index] if ordered else COLOURS[index % len(COLOURS)]
        axes.plot(x, orders[order], color=colour, label=plain(label))
    axes.axvline(0, color=INK, lw=0.5)
    axes.set(xlabel="x", ylabel=("f(x)", "f′(x)", "f″(x)")[order])


def _inputs(span: tuple[float, float]) -> Tensor:
    return torch.linspace(*span, 600, dtype=torch.float64)


def shape(
    name: str, sweep: Sweep | None = None, span: tuple[float, float] = (-2, 4), **settings: Scalar
) -> Chart:
    """Figure 1: the function, in one panel for each setting in `sweep`."""
    x = _inputs(span)
    groups = _curves(name, settings, sweep or {}, x, 0)
    chart, grid = panels(len(groups), columns=4, height=3.2, sharey=True)
    for axes, curves in zip(grid, groups, strict=True):
        _draw(axes, x, curves, 0, bool(sweep))
        axes.legend(frameon=False, fontsize=9)
    return chart


def derivatives(
    name: str, sweep: Sweep | None = None, span: tuple[float, float] = (-2, 4), **settings: Scalar
) -> Chart:
    """Figure 2: the first and the second derivative, in one row for each setting in `sweep`."""
    x = _inputs(span)
    groups = _curves(name, settings, sweep or {}, x, 2)
    chart, grid = panels(2 * len(groups), columns=2, height=3.2)
    for first, second, curves in zip(grid[::2], grid[1::2], groups, strict=True):
        _draw(first, x, curves, 1, bool(sweep))
        _draw(second, x, curves, 2, bool(sweep))
        first.legend(frameon=False, fontsize=9)
    return chart


def _random_network(activation: nn.Module, points: Tensor, seed: int) -> Tensor:
    """Two hidden layers. Each draws its weights afresh, so all activations get the same ones."""
    for layer, width in enumerate((HIDDEN, HIDDEN, 1)):
        random = torch.Generator().manual_seed(3 * seed + layer)
        inputs = points.shape[1]
        drawn = torch.rand(inputs + 1, width, generator=random, dtype=torch.float64)
        weights = (2 * drawn - 1) * (6 / inputs) ** 0.5
        points = points @ weights[1:] + weights[0]
        if width > 1:
            points = activation(points)
    return points


def landscape(name: str, seed: int = 0, **settings: Scalar) -> Chart:
    """Figure 3: a small random network's output over a plane, beside no activation and ReLU."""
    axis = torch.linspace(-1, 1, 120, dtype=torch.float64)
    plane = torch.cartesian_prod(axis, axis)
    modules = nn.Identity(), nn.ReLU(), _module(name, settings, HIDDEN)
    chart, grid = panels(3, sharey=True)
    for axes, title, module in zip(grid, ("linear", "relu", name), modules, strict=True):
        with torch.no_grad():
            output = _random_network(module, plane, seed).reshape(len(axis), -1).T
        axes.contourf(axis, axis, output, 16)
        axes.contour(axis, axis, output, 16, colors="white", linewidths=0.4, linestyles="solid")
        axes.set(title=plain(title), xlabel="First input", aspect="equal")
    grid[0].set_ylabel("Second input")
    return chart
