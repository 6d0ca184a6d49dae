"""What a study folder holds. Its run records are the one truth about every stage."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from reca_search.config.domains import Domain, Range
from reca_search.config.space import Role
from reca_search.config.study import MOST_SEEDS
from reca_search.settings import Scalar
from reca_search.tasks.metric import Metric, Rank
from reca_search.tasks.task import TaskSummary
from reca_search.training.recipes import Precision
from reca_search.training.records import Cost, History, LoopFacts, RunConfig, StepKind

State = Literal["RUNNING", "COMPLETE", "PRUNED", "FAIL"]


@dataclass(frozen=True)
class Environment:
    """Where a study, or a resumed part of it, ran."""

    device: str
    parallel: int
    threads: int
    versions: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """What all the runs of a study share. Resuming compares against this and the run records."""

    format: int
    name: str
    task: str
    data: TaskSummary
    recipe: str
    epochs: int
    precision: Precision  # never `auto`
    rungs: tuple[int, ...]  # the epochs after which a trial can be pruned
    trials: int  # asked for
    seed: int
    families: tuple[str, ...]  # the searched contenders
    baselines: tuple[str, ...]  # the first is the reference
    searched: Mapping[str, list[Domain]]  # each parameter that differs between trials
    environments: tuple[Environment, ...] = ()
    source: str | None = None  # the study file that last ran it
    data_keys: Mapping[str, Any] = field(default_factory=dict)  # to say how other data differs
    # What keys that the study file leaves out meant when the study began, and so still mean.
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def metric(self) -> Metric:
        return self.data.metric

    @property
    def final_seeds(self) -> range:
        """In the order of their use. The search's own seed chose the finalists, so it is none."""
        return range(self.seed + 1, self.seed + 1 + MOST_SEEDS)

    @property
    def log_scaled(self) -> list[str]:
        return [
            name
            for name, domains in self.searched.items()
            if any(isinstance(domain, Range) and domain.log for domain in domains)
        ]


@dataclass(frozen=True, kw_only=True)
class Run:
    """One training run, of any stage."""

    config: RunConfig
    metric: Metric
    state: State = "RUNNING"
    reason: str = ""  # why it stopped early
    diverged: bool = False  # a diverged run is PRUNED
    cost: Cost | None = None
    device: str = ""
    worker: str = ""  # the node and the GPU on which it last ran
    step: StepKind | None = None  # how it last took its steps
    loop: LoopFacts | None = None
    started: float | None = field(default=None, compare=False)  # in seconds since 1970, UTC
    ended: float | None = field(default=None, compare=False)
    # How long the whole study had run, over all its restarts, when this record was written.
    study_seconds: float = field(default=0.0, compare=False)
    history: History = field(default_factory=History)

    @property
    def curve(self) -> tuple[float, ...]:
        """The metric after each scored epoch."""
        return self.history.scores.get(self.metric.name, ())

    @property
    def value(self) -> float | None:
        """The last score of a run that trained for all its epochs."""
        return self.curve[-1] if self.state == "COMPLETE" else None

    @property
    def seconds(self) -> float:
        return sum(self.history.seconds)

    def rank(self, index: int = -1) -> Rank:
        """Higher is better. By default it is that of the last epoch."""
        return self.metric.rank(self.history.score(index))


@dataclass(frozen=True, kw_only=True)
class Trial(Run):
    """A run of the search."""

    number: int
    contender: str  # the label of a searched family or a baseline: "reca", "prelu (neuron)"
    role: Role
    params: Mapping[str, Scalar]  # `activation`, and whatever else was searched
    # How long the search had run, over all its restarts, when this record was written.
    search_seconds: float = field(default=0.0, compare=False)

    @property
    def standing(self) -> tuple[Rank, int]:
        """Orders finished trials from worst to best. Of equals, the earlier is the better."""
        return self.rank(), -self.number


def runs_at_any_rate(config: RunConfig, runs: Iterable[Run]) -> list[Run]:
    """The unpruned runs of a finalist's configuration, whatever their learning rate and seed."""
    return [
        run
        for run in runs
        if (run.state == "COMPLETE" or run.diverged)
        and run.config.activation == config.activation
        and replace(run.config.at(0), seed=config.seed, final=config.final) == config.at(0)
    ]
