"""Tuning: each finalist's validation scores against the learning rate."""

from collections.abc import Mapping
from itertools import cycle

import pandas as pd
from matplotlib.lines import Line2D

from reca_search.analysis.plots.canvas import INK, Chart, Look, NothingToPlot, legend, panels, plain
from reca_search.tasks.metric import Metric


def tuning(table: pd.DataFrame, metric: Metric, looks: Mapping[str, Look]) -> Chart:
    if table.empty:
        raise NothingToPlot("no learning rate was tuned")
    chart, (scores, losses) = panels(2, height=3.8)
    # A family's finalists share its colour.
    styles = {contender: cycle(["-", "--", ":", "-."]) for contender in table["contender"]}
    handles = []
    for (name, contender), own in table.groupby(["finalist", "contender"], sort=False):
        look, style = looks[contender], next(styles[contender])
        for axes, values in ((scores, metric.scale * own["value"]), (losses, own["loss"])):
            rates, means = own["learning_rate"], values.groupby(own["learning_rate"]).mean()
            axes.plot(means.index, means, style, color=look.colour, lw=1.2)
            axes.plot(rates, values, look.marker, color=look.colour, ms=3, alpha=0.7)
            chosen = means[means.index.isin(rates[own["chosen"]])]
            axes.plot(chosen.index, chosen, "o", mec=look.colour, mfc="none", ms=11)
            lost = rates[values.isna()]
            foot = axes.get_xaxis_transform()
            axes.plot(lost, [0.03] * len(lost), "x", color=look.colour, transform=foot)
        handles.append(
            Line2D([], [], color=look.colour, ls=style, marker=look.marker, label=plain(name))
        )
    handles.append(Line2D([], [], ls="", marker="o", mec=INK, mfc="none", ms=10, label="chosen"))
    if table["value"].isna().any():
        handles.append(Line2D([], [], ls="", marker="x", color=INK, label="diverged"))
    rates = sorted(set(table["learning_rate"]))
    for axes, label in ((scores, metric.heading), (losses, "loss, which decides")):
        axes.set(xscale="log", xlabel="Learning rate", ylabel=f"Validation {label}")
        axes.set_xticks(rates[:: -(-len(rates) // 7)])
        axes.xaxis.set_major_formatter("{x:.3g}")
        axes.minorticks_off()
    legend(chart, {}, handles)
    return chart
