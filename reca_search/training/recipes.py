"""How a network is trained: the ReCA paper's way, or the usual way for its kind."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from reca_search.models.registry import GPT
from reca_search.settings import counted

RecipeName = Literal["standard", "paper", "finetune"]
Optimizer = Literal["sgd", "nesterov", "adam", "adamw"]
ADAMS = ("adam", "adamw")
Precision = Literal["auto", "float32", "bfloat16", "float16"]


@dataclass(frozen=True)
class Recipe:
    """Every training setting.

    The learning rate rises over the warm-up, then falls along a cosine to `final_learning_rate`.
    With `steps`, an epoch is an equal share of them, and not a pass over the data.
    """

    optimizer: Optimizer
    epochs: int
    batch_size: int
    learning_rate: float
    final_learning_rate: float
    weight_decay: float
    augment: bool
    precision: Precision = "auto"
    steps: int = 0  # of a whole run, or 0 to count in passes over the data
    warmup_steps: int = 0
    gradient_clip: float = 0.0  # the largest norm of the whole gradient, or 0 for any
    label_smoothing: float = 0.0

    @property
    def length(self) -> str:
        """How long a run is, for people to read."""
        if not self.steps:
            return counted(self.epochs, "epoch")
        return f"{self.steps:,} steps (an epoch here is {self.steps / self.epochs:,.0f} steps)"

    def steps_in(self, epoch: int, steps_per_pass: int) -> range:
        """The steps of an epoch. Epochs count from 1, and a run's steps from 0."""
        total = self.steps or self.epochs * steps_per_pass
        return range((epoch - 1) * total // self.epochs, epoch * total // self.epochs)

    def learning_rate_of(self, step: int, steps_per_pass: int) -> float:
        """The learning rate of a run's step. The warm-up takes at most half of the run."""
        total = self.steps_in(self.epochs, steps_per_pass).stop
        warmup = min(self.warmup_steps, total // 2)
        if step < warmup:
            return self.learning_rate * (step + 1) / (warmup + 1)
        return self.learning_rate_at((step - warmup) / (total - warmup))

    def learning_rate_at(self, progress: float) -> float:
        """The learning rate once this share of the steps after the warm-up is done."""
        final = min(self.final_learning_rate, self.learning_rate)
        return (
            self.learning_rate
            - (self.learning_rate - final) * math.sin(math.pi * progress / 2) ** 2
        )


STANDARD = Recipe("nesterov", 200, 128, 0.1, 0.0, 5e-4, augment=True)
# nanoGPT's setting for a CPU.
LANGUAGE = Recipe(
    "adamw", 20, 12, 1e-3, 1e-4, 0.1, augment=False, steps=2000, warmup_steps=100, gradient_clip=1.0
)
# For pretrained weights, which the standard rate would wreck.
FINETUNE = Recipe(
    "adamw", 10, 32, 3e-4, 0.0, 0.01, augment=True, warmup_steps=50, gradient_clip=1.0
)
_FINETUNE_SGD_RATE = 3e-3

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
    standard = LANGUAGE if model == GPT.name else STANDARD
    paper = _PAPER_BY_MODEL.get(str(model), PAPER)
    recipe = {"standard": standard, "paper": paper, "finetune": FINETUNE}[name]
    if optimizer is None:
        return recipe
    # Adam's learning rates lie far below SGD's, so neither can take the other's.
    if (optimizer in ADAMS) != (recipe.optimizer in ADAMS):
        usual = _PAPER_DENSENET if optimizer in ADAMS else PAPER
        rate = _FINETUNE_SGD_RATE if name == "finetune" else usual.learning_rate
        recipe = replace(recipe, learning_rate=rate)
    # Likewise AdamW's weight decay lies far above one that is added to the gradient.
    if recipe.weight_decay and (optimizer == "adamw") != (recipe.optimizer == "adamw"):
        decay = LANGUAGE.weight_decay if optimizer == "adamw" else 0.0
        recipe = replace(recipe, weight_decay=decay)
    return replace(recipe, optimizer=optimizer)
