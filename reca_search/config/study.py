"""A study as its file describes it, checked and with every default filled in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from reca_search.settings import Scalar
from reca_search.tasks.images.data.records import DataConfig
from reca_search.training.recipes import Optimizer, Precision, RecipeName


@dataclass(frozen=True)
class Range:
    """Every number from `low` to `high`."""

    low: float
    high: float
    log: bool = False
    integer: bool = False

    def __contains__(self, value: object) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high


# What a setting can be in a study. One choice fixes it.
Domain = Range | tuple[Scalar, ...]


def is_fixed(domain: Domain) -> bool:
    return isinstance(domain, tuple) and len(domain) == 1


@dataclass(frozen=True)
class Entry:
    """An activation family, a baseline or a model, with a domain for each of its settings."""

    name: str  # a registered name, or `code/file.py:name` within the study folder
    label: str
    domains: Mapping[str, Domain]
    defaults: Mapping[str, Scalar]


@dataclass(frozen=True)
class Training:
    """The recipe, and the departures from it."""

    recipe: RecipeName
    epochs: int
    precision: Precision
    domains: Mapping[str, Domain]  # of any of batch_size, learning_rate and weight_decay
    optimizer: Optimizer | None = None  # None is the recipe's


@dataclass(frozen=True)
class Search:
    trials: int
    seed: int
    grace_epochs: int
    reduction: int
    time_budget: float | None  # seconds


@dataclass(frozen=True)
class Finals:
    top: int
    seeds: int


@dataclass(frozen=True)
class Resources:
    device: Literal["auto", "cpu", "cuda"]
    parallel: int | None  # None is auto
    address: str | None
    checkpoint_seconds: float
    threads: int | None = None  # None is auto


@dataclass(frozen=True)
class Study:
    """Everything that a study file says."""

    name: str
    data: DataConfig
    models: tuple[Entry, ...]
    training: Training
    space: tuple[Entry, ...]
    baselines: tuple[Entry, ...]
    search: Search
    finals: Finals
    resources: Resources
    # The user's original of each `code/file.py`.
    files: Mapping[str, Path] = field(default_factory=dict)

    @property
    def rungs(self) -> tuple[int, ...]:
        """The epochs after which ASHA decides. None lies past half, where little is saved."""
        rungs, epoch = [], self.search.grace_epochs
        while 2 * epoch <= self.training.epochs:
            rungs.append(epoch)
            epoch *= self.search.reduction
        return tuple(rungs)
