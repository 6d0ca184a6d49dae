"""How a network is trained: the ReCA paper's way, or the usual way."""

import math
from dataclasses import dataclass, replace
from typing import Literal

RecipeName = Literal["standard", "paper"]
Optimizer = Literal["sgd", "nesterov", "adam"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]


@dataclass(frozen=True)
class Recipe:
    """Every training setting. The learning rate falls along a cosine to `final_learning_rate`."""

    optimizer: Optimizer
    epochs: int
    batch_size: int
    learning_rate: float
    final_learning_rate: float
    weight_decay: float
    augment: bool
    precision: Precision = "auto"

    def learning_rate_at(self, progress: float) -> float:
        """The learning rate once this share of the steps is done."""
        final = min(self.final_learning_rate, self.learning_rate)
        return (
            self.learning_rate
            - (self.learning_rate - final) * math.sin(math.pi * progress / 2) ** 2
        )


STANDARD = Recipe("nesterov", 200, 128, 0.1, 0.0, 5e-4, augment=True)

# Table 2 of the paper, which names no augmentation and no weight decay.
PAPER = Recipe("sgd", 200, 128, 0.05, 1e-4, 0.0, augment=False)
_PAPER_DENSENET = replace(PAPER, optimizer="adam", epochs=250, batch_size=64, learning_rate=1e-3)
_PAPER_BY_MODEL = {
    "densenet121": _PAPER_DENSENET,
    "densenet121_bc": _PAPER_DENSENET,
    "mobilenet_v3_small": replace(PAPER, epochs=250, batch_size=64),
}


def auto_precision(capability: tuple[int, int] | None) -> Precision:
    """What the tensor cores of a GPU of that compute capability take. None stands for a CPU."""
    if capability is None or capability < (7, 0):
        return "float32"
    return "float16" if capability < (8, 0) else "bfloat16"


def find_recipe(name: RecipeName, model: object, optimizer: Optimizer | None = None) -> Recipe:
    """The named recipe for an architecture, with its own optimizer unless another is given."""
    recipe = STANDARD if name == "standard" else _PAPER_BY_MODEL.get(str(model), PAPER)
    if optimizer is None:
        return recipe
    # Adam's learning rates lie far below SGD's, so neither can take the other's.
    if (optimizer == "adam") != (recipe.optimizer == "adam"):
        usual = _PAPER_DENSENET if optimizer == "adam" else PAPER
        recipe = replace(recipe, learning_rate=usual.learning_rate)
    return replace(recipe, optimizer=optimizer)
