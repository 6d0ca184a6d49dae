"""`Verdict`: comparisons, and what they say in words."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from html import escape
from typing import TYPE_CHECKING

from reca_search.analysis.records import Comparison, Outcome
from reca_search.analysis.stats.comparison import ERROR_RATE, MOST_SEEDS, PairedTest
from reca_search.tasks.metric import Metric

if TYPE_CHECKING:
    import pandas as pd

CONFIDENCE = f"{1 - ERROR_RATE:.0%}"
_VERBS: dict[Outcome, str] = {
    "better": "beats",
    "worse": "loses to",
    "equivalent": "is equivalent to",
    "unclear": "could not be told from",
}
_UNJUDGED = "gets no verdict against"


def as_comparison(test: PairedTest, candidate: str, baseline: str, metric: Metric) -> Comparison:
    difference = metric.sign * test.gain
    return Comparison(
        candidate=candidate,
        baseline=baseline,
        difference=difference,
        low=metric.bounded(difference - test.half_width),
        high=metric.bounded(difference + test.half_width),
        p=test.p,
        outcome=test.outcome,
        seeds=test.seeds,
        look=len(test.looks),
        seeds_to_settle=test.seeds_to_settle(),
        margin=test.margin,
    )


def listed(names: Sequence[str]) -> str:
    """`a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _figures(metric: Metric, *differences: float) -> list[str]:
    """With enough decimals that none of them reads as zero."""
    shown = [round(metric.scale * difference, 9) + 0.0 for difference in differences]
    largest = max(map(abs, shown))
    least = 1 if metric.unit == "%" or not 0 < largest < 1 else 1 - math.floor(math.log10(largest))
    decimals = next((d for d in range(least, 9) if all(round(v, d) or not v for v in shown)), 9)
    return [f"{value:.{decimals}f}".replace("-", "−") for value in shown]


def _rates(c: Comparison) -> str:
    own, theirs = c.learning_rate, c.baseline_learning_rate
    if own is None or theirs is None:
        return ""
    if c.tuned:
        return f", at tuned learning rates of {own:.3g} and {theirs:.3g}"
    if own == theirs:
        return f", at a shared learning rate of {own:.3g}, which may suit one of them better"
    return f", at learning rates of {own:.3g} and {theirs:.3g} from the search, not tuned"


def sentence(comparison: Comparison, metric: Metric) -> str:
    """A comparison in words."""
    c, figures = comparison, [comparison.difference, comparison.low, comparison.high]
    if c.outcome == "unclear" and not c.baseline_trained and (c.p < ERROR_RATE or c.margin):
        return (
            f"No verdict on {c.candidate}: {c.baseline} diverged or did no better than guessing, "
            "so to match or beat it shows nothing. Try another learning rate, or more epochs."
        )
    shown = c.outcome in ("better", "worse")
    if shown and c.difference < 0:
        figures = [-c.difference, -c.high, -c.low]
    size, low, high = _figures(metric, *figures)
    sign = "+" if round(c.difference, 11) > 0 and not shown else ""
    interval = f"{CONFIDENCE} interval {low} to {high}, {c.seeds} seeds"
    evidence = f"{sign}{size} {metric.difference_unit}".strip() + f" ({interval}){_rates(c)}"
    if shown:
        return f"{c.candidate} {_VERBS[c.outcome]} {c.baseline} by {evidence}."
    if c.outcome == "equivalent":
        margin = f"{metric.scale * c.margin:g}"
        return f"{c.candidate} is equivalent to {c.baseline}, to within ±{margin}: {evidence}."
    if c.seeds_to_settle:
        advice = f"About {c.seeds_to_settle} seeds would settle a gap of this size."
    else:
        advice = f"A gap of this size would take over {max(MOST_SEEDS, c.seeds)} seeds to settle."
    between = f"between {c.candidate} and {c.baseline}"
    return f"No difference could be shown {between}: {evidence}. {advice}"


def _in_brief(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """One line for each candidate: `reca beats swish, and could not be told from gelu.`"""

    def verb_of(c: Comparison) -> str:
        return _UNJUDGED if c.outcome == "unclear" and not c.baseline_trained else _VERBS[c.outcome]

    for name in dict.fromkeys(c.candidate for c in comparisons):
        own = [c for c in comparisons if c.candidate == name]
        parts = [
            f"{verb} {listed(rivals)}"
            + (", which did not always train" if verb == _UNJUDGED else "")
            for verb in (*_VERBS.values(), _UNJUDGED)
            if (rivals := [c.baseline for c in own if verb_of(c) == verb])
        ]
        yield f"{name} {'; it '.join(parts)}."


def recommend(reference: str, comparisons: Sequence[Comparison], order: Sequence[str]) -> str:
    """What to use. The reference stays unless it is beaten. `order` breaks ties, best first."""
    wins = {(c.candidate, c.baseline) for c in comparisons if c.outcome == "better"}
    wins |= {(c.baseline, c.candidate) for c in comparisons if c.outcome == "worse"}
    ahead = {winner for winner, loser in wins if loser == reference}
    further_ahead = {winner for winner, loser in wins if loser in ahead}
    unbeaten = (ahead | further_ahead) - {loser for _, loser in wins}
    return max(
        (name for name in order if name in (unbeaten & ahead or unbeaten or ahead)),
        key=lambda name: sum(winner == name for winner, _ in wins),
        default=reference,
    )


def headline(
    choice: str, reference: str, comparisons: Sequence[Comparison], baselines: Sequence[str]
) -> str:
    """Why `choice` is the one to use."""
    outcomes = {(c.candidate, c.baseline): c for c in comparisons}
    against = [c for c in comparisons if c.baseline == reference]
    if not all(c.baseline_trained for c in against):
        return f"No activation can be recommended: {reference} did not always train."
    if choice == reference:
        settled = all(c.outcome != "unclear" for c in against)
        return f"Keep {reference}: no candidate {'beats' if settled else 'was shown to beat'} it."
    beaten = [c.baseline for c in comparisons if (c.candidate, c.outcome) == (choice, "better")]
    if len(baselines) > 1 and set(baselines) <= set(beaten):
        return f"Use {choice}: it beats every baseline."
    if reference in beaten:
        return f"Use {choice}: it beats {reference}."
    winners = [c.candidate for c in against if c.outcome == "better"]
    losers = [
        name
        for name in winners
        if name in beaten or getattr(outcomes.get((name, choice)), "outcome", "") == "worse"
    ]
    return f"Use {choice}: it beats {listed(losers)}, which in turn beats {reference}."


class Verdict(list[Comparison]):
    """Each candidate against the reference, best first. It prints as sentences.

    `comparisons` are all the others: with further baselines, and between candidates. Those in
    `spelled_out` get a whole sentence. `headlines` says, under its name, why to use an activation;
    there is one for each model. `notes` qualify it all, or say why there is no verdict.
    """

    def __init__(
        self,
        metric: Metric,
        rows: Iterable[Comparison] = (),
        comparisons: Iterable[Comparison] = (),
        headlines: Mapping[str, str] | None = None,
        notes: Iterable[str] = (),
        spelled_out: Sequence[Comparison] = (),
    ) -> None:
        super().__init__(rows)
        self.comparisons, self.notes = list(comparisons), list(notes)
        self.headlines = dict(headlines or {})
        self.sentences = [sentence(comparison, metric) for comparison in self]
        self.further = [
            *(sentence(comparison, metric) for comparison in spelled_out),
            *_in_brief([each for each in self.comparisons if each not in spelled_out]),
        ]

    @property
    def lines(self) -> list[str]:
        return [*self.headlines.values(), *self.sentences, *self.further, *self.notes]

    def table(self, others: bool = False) -> "pd.DataFrame":
        """The comparisons with the reference as rows, or else the `others`."""
        import pandas as pd

        columns = [field.name for field in fields(Comparison)]
        return pd.DataFrame(map(dict, self.comparisons if others else self), columns=columns)

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def _repr_html_(self) -> str:
        return "".join(f"<p>{escape(line)}</p>" for line in self.lines)
