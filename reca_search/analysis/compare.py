"""`reca_search.compare`: the verdict on scores from anywhere."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from reca_search.analysis.finals import Array
from reca_search.analysis.records import Comparison
from reca_search.analysis.stats.comparison import PairedTest
from reca_search.analysis.verdict import Verdict, as_comparison, headline, recommend
from reca_search.errors import InputError
from reca_search.settings import Choice, Number, match, quoted, resolve
from reca_search.store.contest import Look
from reca_search.tasks.metric import Metric

_SETTINGS: Any = {
    "direction": Choice("maximize", ("maximize", "minimize")),
    "margin": Number(0, low=0),
}


def _read_scores(name: str, given: Any) -> Array:
    try:
        # A set has no order, and a mapping's items would be its seeds.
        if isinstance(given, str | set | frozenset | Mapping):
            raise TypeError
        scores = np.array([float(each) for each in given])
    except (TypeError, ValueError):
        raise InputError(
            f"{name}: {quoted(given)} is not allowed; expected a list of scores, one for each seed"
        ) from None
    if len(scores) < 2:
        raise InputError(f"{name} has fewer than two scores, and one seed cannot show a difference")
    if not np.isfinite(scores).all():
        raise InputError(
            f"{name} has a score that is not finite. Give a run that diverged the score of "
            "guessing, since to drop it would flatter its activation"
        )
    return scores


def compare(
    scores: Mapping[str, Iterable[float]],
    reference: str | None = None,
    direction: str = "maximize",
    margin: float | None = None,
) -> Verdict:
    """Test each entry of `scores` against `reference`, by default relu or else the first.

    An entry has one score for each seed, and all have the same seeds in the same order. A pandas
    table with a column for each will do. `margin` is a difference too small to matter, in the
    scores' own unit. The number of seeds must have been chosen before the scores were seen.
    """
    settings: Any = resolve(_SETTINGS, {"direction": direction, "margin": margin or 0})
    metric = Metric("score", "score", settings["direction"])
    if not hasattr(scores, "items") or len(dict(scores.items())) < 2:
        raise InputError("scores must map two names or more to their lists of scores")
    merits = {str(name): metric.sign * _read_scores(name, each) for name, each in scores.items()}
    if len({len(each) for each in merits.values()}) > 1:
        counts = ", ".join(f"{name} has {len(each)}" for name, each in merits.items())
        raise InputError(f"scores are paired by seed, so all need equally many: {counts}")
    if reference is None:
        reference = next((name for name in merits if name.lower() == "relu"), next(iter(merits)))
    base = (
        str(reference) if str(reference) in merits else match(str(reference), merits, "reference")
    )
    order = sorted((name for name in merits if name != base), key=lambda n: -merits[n].mean())

    def tested(pairs: list[tuple[str, str]]) -> list[Comparison]:
        rows = []
        for first, second in pairs:
            gains = merits[first] - merits[second]
            rounding = 1e-12 * float(np.abs(merits[second]).max())
            looks = (Look(len(gains), share=1.0, planned=len(gains)),)
            test = PairedTest(gains, looks, len(pairs), settings["margin"], rounding)
            rows.append(as_comparison(test, first, second, metric))
        return rows

    rows = tested([(name, base) for name in order])
    others = tested([*itertools.combinations(order, 2)])
    choice = recommend(base, [*rows, *others], order)
    return Verdict(metric, rows, others, {choice: headline(choice, base, [*rows, *others], [base])})
