"""What goes into a training run and what comes out. Nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from reca_search.activations.registry import ActivationConfig
from reca_search.models.registry import ModelConfig
from reca_search.tasks.metric import Scores
from reca_search.training.recipes import Recipe
from reca_search.user_code.reference import CodeReference

# How a run takes its steps: in plain torch, or replayed from a CUDA graph.
StepKind = Literal["eager", "graph", "compiled graph"]
# A shorter run is over before compiling has paid, so its graphs hold torch's own kernels.
STEPS_WORTH_COMPILING = 1000


@dataclass(frozen=True)
class RunConfig:
    """One training run.

    A run of the search or of tuning trains on the train part and is scored on validation after
    every epoch. A `final` run trains on both, and is scored once, on the test part, at its end.
    """

    activation: ActivationConfig
    model: ModelConfig
    recipe: Recipe
    seed: int
    final: bool = False

    def at(self, learning_rate: float) -> "RunConfig":
        return replace(self, recipe=replace(self.recipe, learning_rate=learning_rate))

    @property
    def code(self) -> list[CodeReference]:
        """The model and the activation, where they are the user's own."""
        parts = (self.model.name, self.activation.family)
        return [part for part in parts if isinstance(part, CodeReference)]


@dataclass(frozen=True)
class Epoch:
    """One pass over the training data. `number` counts from 1."""

    number: int
    train_loss: float | None  # a user's loop need not tell it
    learning_rate: float | None  # at the epoch's first step
    seconds: float  # training and scoring
    score: Scores | None  # None before a final run's last epoch


@dataclass(frozen=True)
class History:
    """A run's epochs as columns, which are quick to read. `scores` has only the scored epochs."""

    train_loss: tuple[float, ...] = ()
    learning_rate: tuple[float, ...] = ()
    seconds: tuple[float, ...] = ()
    scores: dict[str, tuple[float, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, epochs: Sequence[Epoch]) -> "History":
        scored = [epoch.score for epoch in epochs if epoch.score]
        always = [name for name in (scored[0] if scored else ()) if all(name in s for s in scored)]
        return cls(
            tuple(epoch.train_loss for epoch in epochs if epoch.train_loss is not None),
            tuple(epoch.learning_rate for epoch in epochs if epoch.learning_rate is not None),
            tuple(epoch.seconds for epoch in epochs),
            {name: tuple(each[name] for each in scored) for name in always},
        )

    def __len__(self) -> int:
        return len(self.seconds)

    def score(self, index: int = -1) -> Scores:
        """The scores of one scored epoch, by default the last."""
        return {name: values[index] for name, values in self.scores.items()}


@dataclass(frozen=True)
class Cost:
    """The size of a network."""

    parameters: int
    folded_parameters: int  # with reflected ReLU's redundant half counted out
    flops: int  # of one example's forward pass through the convolutions and linear layers


@dataclass(frozen=True)
class LoopFacts:
    """What was seen of a run of a user's own loop."""

    initial_weights: str  # a digest, unless the run was resumed or has none
    reads_final: bool  # so that in the finals it can have scored on test data


SAME_WEIGHTS = (
    "it starts from the same weights on two seeds, so the finals would be one run repeated. Remove "
    "its own manual_seed or give it run.seed; on a pretrained network, draw a new last layer"
)


class Diverged(ArithmeticError):
    """The loss is no longer finite, or is far past recovery."""
