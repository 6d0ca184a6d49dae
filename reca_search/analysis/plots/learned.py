"""What one network's activations learned."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from reca_search.analysis.learned import MEDIAN, Learned, symbol
from reca_search.analysis.plots.canvas import Chart, Look, NothingToPlot, counted, panels, plain
from reca_search.training.learned import QUANTILES


def _spread_out(layers: Sequence[int], most: int) -> list[int]:
    """At most `most` layers, evenly from the first to the last."""
    picks = np.linspace(0, len(layers) - 1, min(most, len(layers))).round()
    return [layers[int(pick)] for pick in picks]


def _names(network: Learned) -> list[str]:
    if not network.names:
        raise NothingToPlot("this activation has no learned parameters")
    return network.names


def distributions(network: Learned, look: Look) -> Chart:
    names = _names(network)
    chart, grid = panels(len(names), height=2.8)
    for axes, name in zip(grid, names, strict=True):
        layers = network.by_layer(name)
        x = list(layers)
        least, low, median, high, most = np.transpose(
            [np.quantile(each.values, [0, *QUANTILES, 1]) for each in layers.values()]
        )
        axes.vlines(x, least, most, look.colour, lw=0.7, alpha=0.7)
        axes.vlines(x, low, high, look.colour, lw=min(8, 90 / len(x)), alpha=0.5)
        axes.plot(x, median, look.marker, color=look.colour, ms=min(5, 1 + 60 / len(x)))
        axes.axhline(layers[x[0]].path[0, MEDIAN], color="grey", lw=1, ls="--")
        axes.set(ylabel=plain(symbol(name)), xlim=(x[0] - 0.6, x[-1] + 0.6))
        counted(axes, "Layer")
    return chart


def paths(network: Learned) -> Chart:
    names = _names(network)
    chart, grid = panels(len(names), height=2.8)
    depth = ScalarMappable(Normalize(0.5, len(network.sites) + 0.5), colormaps["viridis"])
    for axes, name in zip(grid, names, strict=True):
        for layer, each in network.by_layer(name).items():
            axes.plot(each.path[:, MEDIAN], color=depth.to_rgba(np.array(layer)), lw=1.2)
        axes.set_ylabel(f"Median {plain(symbol(name))}")
        counted(axes, "Epoch")
    chart.colorbar(depth, ax=grid, label="Layer", ticks=MaxNLocator(5, integer=True), pad=0.02)
    return chart


def maps(network: Learned, most: int = 5) -> Chart:
    images = {
        name: spatial
        for name in _names(network)
        if (
            spatial := {
                layer: each.values.mean(0)
                for layer, each in network.by_layer(name).items()
                if each.values.ndim == 3 and each.values[0].size > 1
            }
        )
    }
    if not images:
        raise NothingToPlot("only parameters that are learned per neuron have maps")
    layers = _spread_out(list(next(iter(images.values()))), most)
    chart, grid = panels(len(images) * len(layers), len(layers), height=1.8)
    for index, (name, spatial) in enumerate(images.items()):
        row = grid[index * len(layers) :][: len(layers)]
        shown = [spatial[layer] for layer in layers]
        scale = Normalize(min(each.min() for each in shown), max(each.max() for each in shown))
        for axes, layer, image in zip(row, layers, shown, strict=True):
            drawn = axes.imshow(image, norm=scale, interpolation="none")
            axes.set(xticks=[], yticks=[])
            axes.set_title("" if index else f"Layer {layer}", fontsize=9)
        ticks = ScalarFormatter(useOffset=False)
        chart.colorbar(drawn, ax=row, label=plain(symbol(name)), format=ticks, pad=0.02, aspect=10)
    chart.supxlabel("Column of the feature map", fontsize=10)
    chart.supylabel("Row", fontsize=10)
    return chart


def functions(network: Learned, look: Look, layers: Sequence[int] | None, most: int = 12) -> Chart:
    every = range(1, len(network.sites) + 1)
    layers = _spread_out(every, most) if layers is None else layers
    if not layers or not set(layers) <= set(every):
        raise NothingToPlot(f"layers must be among the network's {len(every)}, counted from 1")
    chart, grid = panels(len(layers), columns=4, height=2.3 if len(layers) <= 4 else 2.0)
    for axes, layer in zip(grid, layers, strict=True):
        site = network.sites[layer - 1]
        low, median, high = site.outputs.T
        # The inputs' density has no scale of its own: its peak is at two thirds of the panel.
        density = site.share / (site.share.max() or 1) * 2 / 3
        across = axes.get_xaxis_transform()
        axes.fill_between(site.inputs, density, color="#e2e2e2", lw=0, transform=across)
        axes.plot(site.inputs, site.inputs.clip(0), color="grey", lw=1, ls="--")
        axes.fill_between(site.inputs, low, high, color=look.colour, alpha=0.3, lw=0)
        axes.plot(site.inputs, median, color=look.colour)
        name = site.name if len(site.name) <= 24 else "…" + site.name[-23:]
        axes.set_title(f"{layer}: {plain(name)}", fontsize=9)
        axes.grid(False)
    chart.supxlabel("Input", fontsize=10)
    chart.supylabel("Output", fontsize=10)
    return chart
