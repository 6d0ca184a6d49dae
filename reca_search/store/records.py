"""What a study folder holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from reca_search.settings import Scalar
from reca_search.tasks.images.data.records import Dataset
from reca_search.training.records import Cost, Epoch, RunConfig

Role = Literal["baseline", "candidate"]
State = Literal["RUNNING", "COMPLETE", "PRUNED", "FAIL"]


@dataclass(frozen=True)
class DataSummary:
    """The data that a study ran on."""

    name: str
    fingerprint: str
    classes: tuple[str, ...]
    shape: tuple[int, int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    train_size: int
    validation_size: int
    test_size: int
    mirror: bool = False

    def describes(self, dataset: Dataset) -> bool:
        """Whether `dataset` has the same images and splits, and is augmented in the same way."""
        return (self.fingerprint, self.mirror) == (dataset.fingerprint, dataset.mirror)


@dataclass(frozen=True)
class Environment:
    """Where a study, or a resumed part of it, ran."""

    device: str
    parallel: int
    threads: int
    versions: Mapping[str, str]


@dataclass(frozen=True)
class Manifest:
    """What a reader must know about a study, without importing the user's own files."""

    name: str
    data: DataSummary
    recipe: str
    epochs: int
    rungs: tuple[int, ...]  # the epochs after which a trial can be pruned
    trials: int  # asked for
    seed: int
    families: tuple[str, ...]  # the searched contenders
    baselines: tuple[str, ...]  # the first is the reference
    log_scaled: tuple[str, ...]  # the parameters that are searched on a log scale
    environments: tuple[Environment, ...]


@dataclass(frozen=True)
class Trial:
    """One trial of the search, as Optuna's storage holds it."""

    number: int
    contender: str  # a searched family or a baseline: "reca", "prelu (neuron)"
    role: Role
    params: Mapping[str, Scalar]  # `activation`, and whatever else was searched
    config: RunConfig
    state: State = "RUNNING"
    curve: tuple[float, ...] = ()  # validation top-1 after each epoch
    reason: str = ""  # why it stopped early
    diverged: bool = False  # a diverged trial is PRUNED
    seconds: float = 0.0
    cost: Cost | None = None
    worker: str = ""  # the node and the GPU on which it last ran

    @property
    def value(self) -> float | None:
        """The last validation top-1 of a trial that ran all its epochs."""
        return self.curve[-1] if self.state == "COMPLETE" else None


@dataclass(frozen=True)
class Run:
    """The readable file of one search trial or final run."""

    config: RunConfig
    history: tuple[Epoch, ...]
    cost: Cost | None
    diverged: bool = False


@dataclass(frozen=True)
class Finalist:
    """A configuration that the finals retrain: a family's best, or a baseline."""

    key: str  # stands for the configuration, so that a later round finds its runs
    name: str  # unique in its round: "reca", "reca #2", "relu on resnet32"
    contender: str
    role: Role
    trial: int  # the search trial that it comes from
    config: RunConfig
    reference: str | None  # for a candidate, the key of the reference baseline on its model


@dataclass(frozen=True)
class Round:
    """One holding of the finals. More seeds, or other finalists, make a new round."""

    finalists: tuple[Finalist, ...]
    seeds: tuple[int, ...]
