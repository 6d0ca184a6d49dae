"""The finals: each seed's score, and each difference with its interval."""

from collections.abc import Mapping

import numpy as np

from reca_search.analysis.finals import Finals
from reca_search.analysis.plots.canvas import INK, Chart, Look, NothingToPlot, panels, plain
from reca_search.analysis.verdict import CONFIDENCE, Verdict


def finals(held: Finals, verdict: Verdict, looks: Mapping[str, Look]) -> Chart:
    if not held.standings:
        raise NothingToPlot("no finals have ended")
    count, metric = len(held.standings), held.data.metric
    chart, (scores, *gains) = panels(2 if verdict else 1, height=1.0 + 0.42 * count, sharey=True)
    comparisons = {each.candidate: each for each in verdict}
    references = {each.baseline for each in verdict}
    for row, standing in enumerate(held.standings):
        name, look = standing.finalist.name, looks[standing.finalist.contender]
        # Seeds are fanned out, since on a small test split many score the same.
        fan = np.linspace(-0.2, 0.2, len(standing.scores) + 2)[1:-1]
        scores.plot(
            metric.scale * standing.scores,
            row + fan,
            look.marker,
            color=look.colour,
            alpha=0.6,
            ms=5,
        )
        scores.vlines(
            metric.scale * standing.scores.mean(), row - 0.32, row + 0.32, look.colour, lw=2
        )
        for axes in gains:
            if each := comparisons.get(name):
                axes.hlines(
                    row, metric.scale * each.low, metric.scale * each.high, look.colour, lw=2
                )
                axes.plot(metric.scale * each.difference, row, look.marker, color=look.colour)
            else:
                note = "reference" if name in references else f"{standing.finalist.role}, untested"
                axes.annotate(
                    note, (0, row), (5, 0), textcoords="offset points", va="center", color="grey"
                ).set_fontsize(9)
    scores.set_yticks(range(count), [plain(each.finalist.name) for each in held.standings])
    label = f"{held.split.title()} {metric.heading}: each seed, and the mean"
    scores.set(ylim=(count - 0.5, -0.5), xlabel=label)
    for axes in gains:
        axes.axvline(0, color=INK, lw=0.8)
        axes.set_xlabel(f"Less the reference ({metric.difference_unit}), {CONFIDENCE} interval")
    return chart
