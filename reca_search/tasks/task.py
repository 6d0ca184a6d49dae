"""What every task gives the trainer and the report. Importing this does not import torch."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from reca_search.errors import InputError
from reca_search.tasks.metric import Metric, Scores

if TYPE_CHECKING:
    from torch import Tensor, nn

    from reca_search.activations.registry import ActivationConfig
    from reca_search.models.registry import ModelConfig

EXPORT_KEY = "reca_search"  # under which an export's metadata describes it, as JSON

# `full` is train and validation together, on which the finals train.
Part = Literal["train", "validation", "full", "test"]
Batch = tuple["Tensor", "Tensor"]  # inputs and targets


@dataclass(frozen=True)
class TaskSummary:
    """All that a study folder keeps of its task, and so all that the analysis knows of it."""

    name: str  # of the data
    fingerprint: str  # equal only for the same examples, splits and augmentation
    # Of a user's own loop, only the metric is known.
    examples: str = ""  # what they are called, in the plural
    train_size: int = 0
    validation_size: int = 0
    test_size: int = 0
    metrics: tuple[Metric, ...] = ()  # the first decides, and the others are shown beside it
    guessing: Scores = field(default_factory=dict)  # on test, of the best answer without the input
    luck: float = 0.0  # how far above that a network that learned nothing may score by chance
    resolution: float = 0.0  # the least by which two test scores can differ
    facts: Mapping[str, str] = field(default_factory=dict)  # for people to read, under headings
    details: Mapping[str, Any] = field(default_factory=dict)  # what an export needs to be used

    @property
    def metric(self) -> Metric:
        return self.metrics[0]

    @property
    def trains_itself(self) -> bool:
        return not self.examples

    @property
    def sizes(self) -> str:
        if self.trains_itself:
            return "split as the loop decides"
        return (
            f"{self.train_size:,} training, {self.validation_size:,} validation and "
            f"{self.test_size:,} test {self.examples}"
        )


class Batches(Protocol):
    """One part of a task's data, on a device."""

    def __len__(self) -> int:
        """The number of examples."""

    def steps(self, batch_size: int) -> int:
        """How many batches `training` yields."""

    def training(self, batch_size: int, seed: int, epoch: int, augment: bool) -> Iterator[Batch]:
        """One shuffled epoch, which depends on these arguments alone."""

    def evaluation(self, batch_size: int) -> Iterator[Batch]:
        """Every example once, unchanged and always in the same order."""


@dataclass(frozen=True)
class BaseTask(ABC):
    """What a study learns.

    It is pickled for the workers, and the files directly in `folder` are copied to their machines.
    """

    summary: TaskSummary
    folder: Path
    notes: tuple[str, ...]  # what was left out or rearranged, for the user to read

    @property
    def description(self) -> list[str]:
        """What the data turned out to be, for the user to check."""
        data = self.summary
        details = [*(f"{heading}: {fact}" for heading, fact in data.facts.items()), *self.notes]
        return [f"Data: {data.name}; {data.sizes}", *(f"  {line}" for line in details)]

    @classmethod
    @abstractmethod
    def prepare(
        cls,
        data: Any,
        notify: Callable[[str], None],
        scratch: Path | None = None,
        stored: TaskSummary | None = None,
    ) -> BaseTask:
        """The task on a study's `data` section.

        With a `scratch` folder nothing is downloaded: blank data of the same size stands in.
        `stored` is the summary of a study that this one is to extend.
        """

    def describe_model(self, model: ModelConfig, activation: ActivationConfig) -> list[str]:
        """What putting the activation into a user's model does to it."""
        return []

    @classmethod
    def to_onnx(cls, export: Path) -> bytes:
        """An exported network, with its preprocessing, as an ONNX file."""
        raise InputError("this task cannot be exported to ONNX; give a .safetensors file")


@dataclass(frozen=True)
class Task(BaseTask):
    """Data that is ready for our trainer, with its loss and its evaluation."""

    hopeless_loss: ClassVar[float] = math.inf  # a step's loss from which a run counts as diverged

    @abstractmethod
    def batches(self, part: Part, device: str) -> Batches: ...

    @abstractmethod
    def blank_inputs(self, count: int) -> Tensor:
        """A batch on torch's default device, to try a network on."""

    @abstractmethod
    def build_model(self, model: ModelConfig, activation: ActivationConfig, seed: int) -> nn.Module:
        """A new network that fits the data."""

    @abstractmethod
    def check_outputs(self, outputs: Tensor, count: int) -> None:
        """Raise InputError unless a network's outputs for `count` inputs are what `loss` takes."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean over a batch."""

    @abstractmethod
    def evaluate(self, predict: Callable[[Tensor], Tensor], batches: Iterable[Batch]) -> Scores:
        """The `loss` and each of the summary's metrics, over all the batches."""

    def input_advice(self, error: Exception) -> str:
        """What to change in the study, if `error` shows that a model does not fit the inputs."""
        return ""
