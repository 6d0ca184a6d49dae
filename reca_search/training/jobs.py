"""What passes between the driver and a worker."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from reca_search.tasks.metric import Rank
from reca_search.training.records import Cost, History, LoopFacts, RunConfig, StepKind

KEEP_ALWAYS: Rank = (-math.inf, -math.inf)
KEEP_NEVER: Rank = (math.inf, math.inf)


@dataclass(frozen=True)
class Job:
    """One training run to do or to resume."""

    name: str
    config: RunConfig
    folder: Path  # on the driver's machine
    keep_from: Rank  # the last score from which the weights are worth sending back
    trial: int | None = None  # None after the search


@dataclass(frozen=True)
class Report:
    """What one epoch of a job came to."""

    outcome: Literal["running", "finished", "diverged", "out of memory", "error"]
    history: History = field(default_factory=History)
    cost: Cost | None = None
    worker: str = ""
    message: str = ""  # why it ended early
    traceback: str = field(default="", repr=False)
    checkpoint: bytes | None = field(default=None, repr=False)
    weights: bytes | None = field(default=None, repr=False)
    learned: bytes | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()  # for the user to read
    step: StepKind | None = None
    loop: LoopFacts | None = None
    bad_input: bool = False  # an error that every run would meet, which ends the study

    @property
    def failed(self) -> bool:
        return self.outcome in ("error", "out of memory")
