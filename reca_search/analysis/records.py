"""The answers that `Results` gives and `summary.json` stores."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from reca_search.settings import Scalar

Outcome = Literal["better", "worse", "equivalent", "unclear"]


@dataclass(frozen=True, eq=False)
class SummaryRecord(Mapping[str, Any]):
    """A record that also reads like its entry in `summary.json`: `best.value`, `best["value"]`."""

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self))

    def __len__(self) -> int:
        return len(fields(self))


@dataclass(frozen=True, eq=False)
class Best(SummaryRecord):
    """The finished trial with the best validation score."""

    trial: int
    value: float
    params: dict[str, Scalar]


@dataclass(frozen=True, eq=False)
class Comparison(SummaryRecord):
    """A candidate's mean score less its rival's, the `baseline`, whichever direction is better.

    `p` is under 0.05 exactly when the interval leaves out zero. Both allow for the number of
    candidates and for every look.
    """

    candidate: str
    baseline: str
    difference: float
    low: float
    high: float
    p: float
    outcome: Outcome
    seeds: int
    look: int
    seeds_to_settle: int | None  # for an unclear outcome that a feasible number would settle
    baseline_trained: bool = True  # no finalist is `better` than a baseline that did not train
    margin: float = 0.0  # an interval that holds zero and lies within this shows equivalence
    learning_rate: float | None = None  # the candidate's
    baseline_learning_rate: float | None = None
    tuned: bool = False  # whether each rate is its own finalist's, from tuning
