"""The search: its history, its learning curves, its costs and its pruning."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from reca_search.analysis.plots.canvas import (
    INK,
    Chart,
    Look,
    NothingToPlot,
    counted,
    legend,
    panels,
    plain,
)
from reca_search.analysis.ranking import pareto_front
from reca_search.store.records import Manifest, Trial
from reca_search.tasks.metric import Metric

COST_LABELS = {
    "folded_parameters": "Parameters (folded)",
    "flops": "FLOPs per example",
    "seconds_per_epoch": "Seconds per epoch",
}
MOST_CURVES = 150


def scatter(axes: Axes, x: pd.Series, y: pd.Series, look: Look, hollow: bool = False) -> None:
    """One contender's trials. Many points are drawn small, and as an image to keep files light."""
    many = len(x) > 200
    axes.plot(
        x.to_numpy(float),
        y.to_numpy(float),
        look.marker,
        color=look.colour,
        mfc="none" if hollow else look.colour,
        ms=2.5 if many else 5,
        alpha=0.45 if hollow else 0.8,
        rasterized=many,
    )


def history(trials: pd.DataFrame, metric: Metric, looks: Mapping[str, Look]) -> Chart:
    scored = trials[trials["state"].isin(["COMPLETE", "PRUNED"]) & ~trials["diverged"]]
    scored = scored.dropna(subset="last_value")
    if scored.empty:
        raise NothingToPlot("no trial has ended with a score")
    # Pruned trials score far worse, and on one axis they would squash the finished ones together.
    states = [state for state in ("COMPLETE", "PRUNED") if (scored["state"] == state).any()]
    chart, grid = panels(len(states))
    for axes, state in zip(grid, states, strict=True):
        shown = scored[scored["state"] == state]
        for name, own in shown.groupby("contender", sort=False):
            scatter(
                axes, own["trial"], metric.scale * own["last_value"], looks[name], state == "PRUNED"
            )
        if state == "COMPLETE":
            best = metric.scale * metric.sign * (metric.sign * shown["value"]).cummax()
            ends = [*shown["trial"], trials["trial"].max()]
            axes.step(ends, [*best, best.iloc[-1]], where="post", color="grey", lw=1, zorder=1)
        title = "Finished, and the best so far" if state == "COMPLETE" else "Pruned, when stopped"
        axes.set_title(title, fontsize=10)
        axes.set_ylabel(f"Validation {metric.heading}")
        counted(axes, "Trial")
    legend(chart, {name: looks[name] for name in scored["contender"].unique()})
    return chart


def curves(trials: Sequence[Trial], metric: Metric, looks: Mapping[str, Look]) -> Chart:
    if not trials:
        raise NothingToPlot("no trial has finished")
    series: dict[str, list[Sequence[float]]] = {
        "Training loss": [trial.history.train_loss for trial in trials],
        "Validation loss": [trial.history.scores.get("loss", ()) for trial in trials],
        f"Validation {metric.heading}": [[metric.scale * x for x in t.curve] for t in trials],
    }
    known = {label: rows for label, rows in series.items() if any(rows)}
    chart, grid = panels(len(known))
    for axes, (label, rows) in zip(grid, known.items(), strict=True):
        for trial, values in zip(trials, rows, strict=True):
            look, epochs = looks[trial.contender], range(1, len(values) + 1)
            axes.plot(epochs, values, color=look.colour, marker=look.marker, ms=4, markevery=0.2)
        # The first epochs' scores would squash the differences that remain at the end.
        later = np.hstack([(y := np.array(line.get_ydata()))[len(y) // 5 :] for line in axes.lines])
        later = later[np.isfinite(later)]
        if later.size and (margin := np.ptp(later) / 10):
            axes.set_ylim(later.min() - margin, later.max() + margin)
        axes.set_ylabel(label)
        counted(axes, "Epoch")
    legend(chart, {trial.contender: looks[trial.contender] for trial in trials})
    return chart


def pruning(trials: Sequence[Trial], manifest: Manifest, looks: Mapping[str, Look]) -> Chart:
    metric = manifest.metric
    families = {
        family: own
        for family in manifest.families
        if (own := [t for t in trials if t.contender == family and t.curve])
    }
    if not families:
        raise NothingToPlot("no searched trial has ended an epoch")
    chart, grid = panels(len(families), sharey=True)
    for axes, (family, own) in zip(grid, families.items(), strict=True):
        shown = own[:: -(-len(own) // MOST_CURVES)]
        lines = [np.c_[1 : len(t.curve) + 1, metric.scale * np.array(t.curve)] for t in shown]
        colour = looks[family].colour
        axes.add_collection(LineCollection(lines, colors=colour, linewidths=0.8, alpha=0.45))
        stops = [line[-1] for line, t in zip(lines, shown, strict=True) if t.state == "PRUNED"]
        axes.plot(*np.reshape(stops, (-1, 2)).T, "x", color=colour, ms=5)
        for rung in manifest.rungs:
            axes.axvline(rung, color="grey", lw=0.8, ls=":")
        sampled = f", {len(shown)} of {len(own):,} trials" if len(shown) < len(own) else ""
        axes.set_title(plain(family) + sampled, fontsize=10)
        axes.autoscale_view()
        axes.set_xlim(0, manifest.epochs)
        counted(axes, "Epoch")
    for axes in grid[::3]:
        axes.set_ylabel(f"Validation {metric.heading}")
    marks = [
        Line2D([], [], color="grey", ls=":", label="rung"),
        Line2D([], [], color=INK, marker="x", ls="", label="pruned"),
    ]
    legend(chart, {}, marks)
    return chart


def pareto(ranking: pd.DataFrame, metric: Metric, looks: Mapping[str, Look]) -> Chart:
    ranking = ranking.dropna(subset=list(COST_LABELS))
    if ranking.empty:
        raise NothingToPlot("no trial has finished")
    known = {
        cost: label for cost, label in COST_LABELS.items() if cost != "flops" or ranking[cost].any()
    }
    chart, grid = panels(len(known), sharey=True)
    for axes, (cost, label) in zip(grid, known.items(), strict=True):
        for name, own in ranking.groupby("contender", sort=False):
            scatter(axes, own[cost], metric.scale * own["value"], looks[name])
        front = pareto_front(ranking, cost, metric)
        costs = [*front[cost], ranking[cost].max()]
        values = metric.scale * np.r_[front["value"], front["value"].iloc[-1]]
        axes.step(costs, values, where="post", color="grey", lw=1, zorder=1)
        axes.plot(costs[:-1], values[:-1], "o", color="grey", mfc="none", ms=11)
        # From zero, so that a cost of 1% more does not look like a gulf.
        axes.set(xlabel=label, xlim=(0, 1.08 * costs[-1] or 1))
        if cost != "seconds_per_epoch":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    grid[0].set_ylabel(f"Validation {metric.heading}")
    shown = {name: looks[name] for name in ranking["contender"].unique()}
    ring = Line2D([], [], color="grey", lw=1, marker="o", mfc="none", ms=11, label="Pareto front")
    legend(chart, shown, [ring])
    return chart
