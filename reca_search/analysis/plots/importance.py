"""Each parameter's share, and its effect on the score."""

from collections.abc import Collection, Mapping

import numpy as np

from reca_search.analysis.plots.canvas import INK, Chart, Look, NothingToPlot, legend, panels, plain
from reca_search.analysis.plots.search import scatter
from reca_search.analysis.stats.importance import Importance, is_numeric, least_positive
from reca_search.tasks.metric import Metric


def shares(importance: Importance, looks: Mapping[str, Look]) -> Chart:
    table, points = importance.table, importance.points
    if table.empty:
        raise NothingToPlot(importance.note)
    chart, (axes,) = panels(height=0.9 + 0.3 * len(table))
    owners = [points.dropna(subset=name)["activation"].unique() for name in table["parameter"]]
    colours = [looks[owner[0]].colour if len(owner) == 1 else "#aaaaaa" for owner in owners]
    rows = range(len(table))
    axes.barh(rows, 100 * table["share"], 0.6, color=colours)
    axes.hlines(rows, 100 * table["low"], 100 * table["high"], "black", lw=1)
    axes.set_yticks(rows, map(plain, table["parameter"]))
    axes.set(
        ylim=(len(table) - 0.5, -0.5), xlim=(0, 100), xlabel="Share (%), with its 90% interval"
    )
    return chart


def effects(
    importance: Importance, log_scaled: Collection[str], metric: Metric, looks: Mapping[str, Look]
) -> Chart:
    names, points = list(importance.table["parameter"]), importance.points
    if not names:
        raise NothingToPlot(importance.note)
    chart, grid = panels(len(names), columns=2 if len(names) == 4 else 3, height=2.7, sharey=True)
    random = np.random.default_rng(0)
    for axes, name in zip(grid, names, strict=True):
        active = points.dropna(subset=name)
        trend = metric.scale * importance.trends[name]
        if is_numeric(active[name]):
            x = active[name]
            axes.plot(trend.index.astype(float), trend.to_numpy(), color="black", lw=1.5, zorder=3)
            if name in log_scaled and (least := least_positive(x)):
                if x.min() < least:
                    axes.set_xscale("symlog", linthresh=least)
                else:
                    axes.set_xscale("log")
        else:
            levels = list(trend.index)
            x = active[name].map(levels.index) + random.uniform(-0.15, 0.15, len(active))
            places = np.arange(len(levels))
            axes.hlines(trend.to_numpy(), places - 0.3, places + 0.3, INK, lw=1.5, zorder=3)
            labels = [plain(level).replace(" ", "\n", 1) for level in levels]
            axes.set_xticks(places, labels)
            axes.set_xlim(-0.5, len(levels) - 0.5)
            if len(levels) * max(len(word) for label in labels for word in label.split()) > 42:
                axes.tick_params("x", labelrotation=30, labelrotation_mode="xtick")
        for contender, own in active.groupby("activation", sort=False):
            scatter(axes, x[own.index], metric.scale * own["score"], looks[contender])
        axes.set_xlabel(plain(name))
    chart.supylabel(f"Projected validation {metric.heading}", fontsize=10)
    legend(chart, {name: looks[name] for name in points["activation"].unique()})
    return chart
