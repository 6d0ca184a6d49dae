"""The verdict: each finalist against its reference, as figures and in words."""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from html import escape

import numpy as np
import pandas as pd

from reca_search.analysis.finals import Finals, Standing
from reca_search.analysis.records import Comparison
from reca_search.analysis.stats.comparison import ERROR_RATE, MOST_SEEDS, compare
from reca_search.store.records import Trial
from reca_search.tasks.metric import Metric
from reca_search.tasks.task import TaskSummary

CONFIDENCE = f"{1 - ERROR_RATE:.0%}"
LARGER = 1.1  # from this ratio on, a winner's size is pointed out
FEW_EXAMPLES = 100  # with fewer, a single one can move a score by over a hundredth


def _figures(metric: Metric, *differences: float) -> list[str]:
    """With enough decimals that none of them reads as zero."""
    shown = [round(metric.scale * difference, 9) + 0.0 for difference in differences]
    decimals = next((d for d in range(1, 9) if all(round(v, d) or not v for v in shown)), 9)
    return [f"{value:.{decimals}f}".replace("-", "−") for value in shown]


def sentence(comparison: Comparison, metric: Metric) -> str:
    """A comparison in words."""
    c, figures = comparison, [comparison.difference, comparison.low, comparison.high]
    if c.outcome == "unclear" and c.p < ERROR_RATE:
        return (
            f"No verdict on {c.candidate}: {c.baseline} diverged or did no better than guessing, "
            "so to beat it shows nothing. Try another learning rate, or more epochs."
        )
    if c.outcome != "unclear" and c.difference < 0:
        figures = [-c.difference, -c.high, -c.low]
    size, low, high = _figures(metric, *figures)
    interval = f"{CONFIDENCE} interval {low} to {high}, {c.seeds} seeds"
    evidence = f"{size} {metric.difference_unit} ({interval})"
    if c.outcome != "unclear":
        verb = "beats" if c.outcome == "better" else "loses to"
        return f"{c.candidate} {verb} {c.baseline} by {evidence}."
    if c.seeds_to_settle:
        advice = f"About {c.seeds_to_settle} seeds would settle a gap of this size."
    else:
        advice = f"A gap of this size would take over {max(MOST_SEEDS, c.seeds)} seeds to settle."
    sign = "+" if round(c.difference, 11) > 0 else ""
    return (
        f"No difference could be shown between {c.candidate} and {c.baseline}: "
        f"{sign}{evidence}. {advice}"
    )


class Verdict(list[Comparison]):
    """The comparisons, best finalist first. `notes` qualify them, or say why there are none."""

    def __init__(
        self, comparisons: Iterable[Comparison], notes: Iterable[str], metric: Metric
    ) -> None:
        super().__init__(comparisons)
        self.notes = list(notes)
        self.sentences = [sentence(comparison, metric) for comparison in self]

    @property
    def lines(self) -> list[str]:
        return [*self.sentences, *self.notes]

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
            yield f"{name} diverged on {diverged} of {len(finals.seeds)} seeds, scored as guessing."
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


def _omissions(finals: Finals, families: Iterable[str], leaders: Iterable[Trial]) -> Iterable[str]:
    """What the finished finals leave out, which a reader might take to be in them."""
    entered = {(each.finalist.contender, each.finalist.trial) for each in finals.standings}
    best = {trial.contender: trial.number for trial in leaders}
    for family in families if entered else ():
        if not any(contender == family for contender, _ in entered):
            yield f"{family} is not in the finals, which took only its space's finished trials."
        elif family in best and (family, best[family]) not in entered:
            yield f"The best trial of {family}, number {best[family]}, is not in these finals."


def _beats_guessing(score: float, data: TaskSummary, margin: float = 0.0) -> bool:
    return data.metric.sign * (float(score) - data.guessing[data.metric.name]) > margin + 1e-12


def _trained(standing: Standing, data: TaskSummary) -> bool:
    """Whether it learned something on every seed, and clearly so on average."""
    each_seed = all(_beats_guessing(score, data) for score in standing.scores)
    return each_seed and _beats_guessing(standing.scores.mean(), data, data.luck)


def _caveats(finals: Finals) -> Iterator[str]:
    """What makes the finished finals mean less than they seem to."""
    data, examples = finals.data, finals.data.examples
    if not finals.standings:
        return
    if not _beats_guessing(finals.standings[0].scores.mean(), data, data.luck):
        guessing = data.metric.text(data.guessing[data.metric.name])
        yield (
            f"No finalist is clearly better than guessing ({guessing}); "
            f"train for longer, or on more {examples}."
        )
    if min(data.validation_size, data.test_size) < FEW_EXAMPLES:
        yield (
            f"With {data.validation_size:,} validation and {data.test_size:,} test {examples}, "
            f"other {examples} could well give another answer."
        )


def _compare_with(
    reference: Standing, tested: list[Standing], finals: Finals
) -> Iterator[Comparison]:
    group = [each for each in tested if each.finalist.reference == reference.finalist.key]
    if not group:
        return
    metric, trained = finals.data.metric, _trained(reference, finals.data)
    contrasts = compare(
        metric.sign * reference.scores,
        metric.sign * np.array([each.scores for each in group]),
        look=finals.look,
        weight=len(group) / len(tested),
        step=finals.data.resolution,
    )
    for each, contrast in zip(group, contrasts, strict=True):
        difference = metric.sign * contrast.difference
        hollow_win = contrast.outcome == "better" and not trained
        yield Comparison(
            candidate=each.finalist.name,
            baseline=reference.finalist.name,
            difference=difference,
            low=metric.bounded(difference - contrast.margin),
            high=metric.bounded(difference + contrast.margin),
            p=contrast.p,
            outcome="unclear" if hollow_win else contrast.outcome,
            seeds=contrast.seeds,
            look=finals.look,
            seeds_to_settle=contrast.seeds_to_settle(),
            baseline_trained=trained,
        )


def reach_verdict(finals: Finals, families: Iterable[str], leaders: Iterable[Trial]) -> Verdict:
    """Test each candidate against the reference baseline on its model."""
    notes = [*_omissions(finals, families, leaders), *_caveats(finals)]
    if obstacle := _obstacle(finals):
        return Verdict([], [obstacle, *notes], finals.data.metric)
    tested = [standing for standing in finals.standings if standing.finalist.reference]
    order = [each.finalist.name for each in tested]
    comparisons = sorted(
        (each for standing in finals.standings for each in _compare_with(standing, tested, finals)),
        key=lambda each: order.index(each.candidate),
    )
    notes = [*_size_notes(finals, comparisons), *_notes(finals), *notes]
    return Verdict(comparisons, notes, finals.data.metric)
