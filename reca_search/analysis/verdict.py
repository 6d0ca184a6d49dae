"""The verdict: each finalist against its reference, as figures and in words."""

import math
from collections.abc import Iterable
from dataclasses import fields
from html import escape

import numpy as np
import pandas as pd

from reca_search.analysis.finals import Finals
from reca_search.analysis.records import Comparison
from reca_search.analysis.stats.comparison import ERROR_RATE, MOST_SEEDS, compare
from reca_search.store.records import DataSummary, Trial

CONFIDENCE = f"{1 - ERROR_RATE:.0%}"
LARGER = 1.1  # from this ratio on, a winner's size is pointed out
FEW_IMAGES = 100  # with fewer, one image moves a score by more than a point


def _points(*fractions: float) -> list[str]:
    """Fractions as points, with enough decimals that none of them reads as zero."""
    decimals = next(
        (d for d in (1, 2) if all(f == 0 or round(100 * f, d) != 0 for f in fractions)), 3
    )
    return [f"{100 * fraction:.{decimals}f}".replace("-", "−") for fraction in fractions]


def sentence(comparison: Comparison) -> str:
    """A comparison in words."""
    c = comparison
    figures = [round(figure, 9) + 0.0 for figure in (c.difference, c.low, c.high)]
    if c.outcome == "worse":
        figures = [-figures[0], -figures[2], -figures[1]]
    size, low, high = _points(*figures)
    evidence = f"{size} points ({CONFIDENCE} interval {low} to {high}, {c.seeds} seeds)"
    if c.outcome != "unclear":
        verb = "beats" if c.outcome == "better" else "loses to"
        return f"{c.candidate} {verb} {c.baseline} by {evidence}."
    if c.seeds_to_settle:
        advice = f"About {c.seeds_to_settle} seeds would settle a gap of this size."
    else:
        advice = f"A gap of this size would take over {max(MOST_SEEDS, c.seeds)} seeds to settle."
    sign = "+" if figures[0] > 0 else ""
    return (
        f"No difference could be shown between {c.candidate} and {c.baseline}: "
        f"{sign}{evidence}. {advice}"
    )


class Verdict(list[Comparison]):
    """The comparisons, best finalist first. `notes` qualify them, or say why there are none."""

    def __init__(self, comparisons: Iterable[Comparison], notes: Iterable[str]) -> None:
        super().__init__(comparisons)
        self.notes = list(notes)

    @property
    def lines(self) -> list[str]:
        return [*map(sentence, self), *self.notes]

    def table(self) -> pd.DataFrame:
        """The comparisons as rows."""
        return pd.DataFrame(map(dict, self), columns=[field.name for field in fields(Comparison)])

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def _repr_html_(self) -> str:
        return "".join(f"<p>{escape(line)}</p>" for line in self.lines)


def _obstacle(finals: Finals) -> str | None:
    if not finals.look:
        return "No verdict: no finals have been held, and search scores overstate a gain."
    if finals.missing:
        ended = finals.runs - finals.missing
        return f"No verdict yet: {ended} of the finals' {finals.runs} runs have ended."
    if len(finals.seeds) < 2:
        return "No verdict: one seed cannot show a difference. Raise finals.seeds."
    if not any(standing.finalist.reference for standing in finals.standings):
        return "No verdict: the finals hold no candidate together with its reference baseline."
    return None


def _notes(finals: Finals) -> Iterable[str]:
    for standing in finals.standings:
        name = standing.finalist.name
        if diverged := sum(run.diverged for run in standing.runs):
            yield f"{name} diverged on {diverged} of {len(finals.seeds)} seeds, scored as chance."
        if standing.finalist.role == "candidate" and not standing.finalist.reference:
            yield f"{name} is not tested: the finals hold no reference baseline on its model."
    if finals.look > 1:
        yield f"This is look {finals.look} at the finals; the intervals are wider to allow for it."


def _size_notes(finals: Finals, comparisons: list[Comparison]) -> Iterable[str]:
    costs = {standing.finalist.name: standing.cost for standing in finals.standings}
    for each in comparisons:
        own, theirs = costs[each.candidate], costs[each.baseline]
        if each.outcome != "better" or not own or not theirs:
            continue
        for what, size, other in (
            ("parameters", own.folded_parameters, theirs.folded_parameters),
            ("FLOPs", own.flops, theirs.flops),
        ):
            if size > LARGER * other > 0:
                yield (
                    f"{each.candidate} has {size / other:.1f} times the {what} of "
                    f"{each.baseline}, which may be why it wins."
                )
                break


def gaps(finals: Finals, families: Iterable[str], leaders: Iterable[Trial]) -> Iterable[str]:
    """What the finished finals leave out, which a reader might take to be in them."""
    entered = {(each.finalist.contender, each.finalist.trial) for each in finals.standings}
    best = {trial.contender: trial.number for trial in leaders}
    for family in families if entered else ():
        if not any(contender == family for contender, _ in entered):
            yield f"{family} is not in the finals, which took only its space's finished trials."
        elif family in best and (family, best[family]) not in entered:
            yield f"The best trial of {family}, number {best[family]}, is not in these finals."


def caveats(finals: Finals, data: DataSummary) -> Iterable[str]:
    """What makes the finished finals mean less than they seem to."""
    if not finals.standings:
        return
    chance = 1 / len(data.classes)
    luck = 2 * math.sqrt(chance * (1 - chance) / data.test_size)
    if finals.standings[0].top1.mean() <= chance + luck:
        yield (
            f"No finalist is clearly better than guessing ({chance:.0%}); "
            "train for longer, or on more images."
        )
    if min(data.validation_size, data.test_size) < FEW_IMAGES:
        yield (
            f"With {data.validation_size:,} validation and {data.test_size:,} test images, "
            "other images could well give another answer."
        )


def reach_verdict(finals: Finals, test_size: int) -> Verdict:
    """Test each candidate against the reference baseline on its model."""
    if obstacle := _obstacle(finals):
        return Verdict([], [obstacle])
    tested = [standing for standing in finals.standings if standing.finalist.reference]
    comparisons = []
    for reference in finals.standings:
        group = [each for each in tested if each.finalist.reference == reference.finalist.key]
        if not group:
            continue
        contrasts = compare(
            reference.top1,
            np.array([each.top1 for each in group]),
            look=finals.look,
            weight=len(group) / len(tested),
            step=1 / test_size,
        )
        comparisons += [
            Comparison(
                candidate=each.finalist.name,
                baseline=reference.finalist.name,
                difference=contrast.difference,
                low=max(-1.0, contrast.difference - contrast.margin),
                high=min(1.0, contrast.difference + contrast.margin),
                p=contrast.p,
                outcome=contrast.outcome,
                seeds=contrast.seeds,
                look=finals.look,
                seeds_to_settle=contrast.seeds_to_settle(),
            )
            for each, contrast in zip(group, contrasts, strict=True)
        ]
    order = [each.finalist.name for each in tested]
    comparisons.sort(key=lambda each: order.index(each.candidate))
    return Verdict(comparisons, [*_size_notes(finals, comparisons), *_notes(finals)])
