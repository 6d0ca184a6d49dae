"""What passes between the driver and a worker."""

from dataclasses import dataclass, field
from typing import Literal

from reca_search.store.folder import RunFolder
from reca_search.training.records import Cost, Epoch, RunConfig


@dataclass(frozen=True)
class Job:
    """One training run to do or to resume."""

    name: str
    config: RunConfig
    folder: RunFolder  # on the driver's machine
    keep_above: float  # the last top-1 above which the weights are worth sending back
    trial: int | None = None  # None in the finals


@dataclass(frozen=True)
class Report:
    """What one epoch of a job came to."""

    outcome: Literal["running", "finished", "diverged", "out of memory", "error"]
    history: tuple[Epoch, ...]
    cost: Cost | None
    worker: str
    message: str = ""  # why it ended early
    traceback: str = field(default="", repr=False)
    checkpoint: bytes | None = field(default=None, repr=False)
    weights: bytes | None = field(default=None, repr=False)
    learned: bytes | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()  # for the user to read
