"""What goes into a training run and what comes out. Nothing here imports torch."""

from dataclasses import dataclass

from reca_search import plugins
from reca_search.activations.registry import ActivationConfig
from reca_search.models.registry import ModelConfig
from reca_search.training.recipes import Recipe


@dataclass(frozen=True)
class RunConfig:
    """One training run.

    A search trial trains on the train part and is scored on validation after every epoch. A
    `final` run trains on both, and is scored once, on the test part, after its last epoch.
    """

    activation: ActivationConfig
    model: ModelConfig
    recipe: Recipe
    seed: int
    final: bool = False

    @property
    def has_own_code(self) -> bool:
        """Whether the model or the activation is in a file of the user's."""
        return any(map(plugins.is_reference, (self.model.name, self.activation.family)))


@dataclass(frozen=True)
class Score:
    """Mean cross-entropy, and accuracies in [0, 1]."""

    loss: float
    top1: float
    top5: float


@dataclass(frozen=True)
class Epoch:
    """One pass over the training images. `number` counts from 1."""

    number: int
    train_loss: float
    learning_rate: float  # at the epoch's first step
    seconds: float  # training and scoring
    score: Score | None  # None before a final run's last epoch


@dataclass(frozen=True)
class Cost:
    """The size of a network."""

    parameters: int
    folded_parameters: int  # with reflected ReLU's redundant half counted out
    flops: int  # of one image's forward pass through the convolutions and linear layers


class Diverged(ArithmeticError):
    """The loss is no longer finite, or is far past recovery."""
