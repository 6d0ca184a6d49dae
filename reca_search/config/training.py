"""The keys under `training`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, get_args

from reca_search.config.domains import Domain, Range, searchable
from reca_search.errors import InputError
from reca_search.keys import Section, count, one_of, scalar, under
from reca_search.settings import Number
from reca_search.training.recipes import Optimizer, Precision, Recipe, RecipeName, find_recipe

# A budget in steps is divided into this many epochs, but into none shorter than this.
_EPOCHS_OF_STEPS, _SHORTEST_EPOCH = 20, 10


class Training(Section):
    """The recipe, and the departures from it."""

    recipe: Annotated[RecipeName, one_of("How networks are trained", *get_args(RecipeName))] = (
        "standard"
    )
    optimizer: Annotated[
        Optimizer | None, one_of("In place of the recipe's", *get_args(Optimizer))
    ] = None
    epochs: Annotated[int, count("Of a whole run; by default the recipe's", 1, 100_000)] = None  # type: ignore[assignment]
    steps: Annotated[
        int | None, count("Of a whole run. An epoch is then an equal share of them", 1, 10**9)
    ] = None
    batch_size: Annotated[
        Domain | None, searchable("Examples in a step", Number(2, 2, 65_536, integer=True))
    ] = None
    learning_rate: Annotated[
        Domain | None, searchable("At the start of the cosine", Number(1, low=0, exclusive=True))
    ] = None
    weight_decay: Annotated[
        Domain | None, searchable("On all but the activations' parameters", Number(0, low=0))
    ] = None
    warmup_steps: Annotated[int | None, count("Over which the learning rate rises", 0)] = None
    gradient_clip: Annotated[
        float | None, scalar("The largest norm of the gradient; 0 for any", Number(0, low=0))
    ] = None
    label_smoothing: Annotated[
        float | None, scalar("The share of a target spread over all classes", Number(0, 0, 0.99))
    ] = None
    precision: Annotated[
        Precision, one_of("Of the forward and backward pass", *get_args(Precision))
    ] = "auto"

    @property
    def domains(self) -> dict[str, Domain]:
        """The searchable keys that the study states. A model's recipe decides the others."""
        return {name: value for name, value in self if isinstance(value, tuple | Range)}

    def recipe_for(self, model: object) -> Recipe:
        """A model's recipe under `completed` keys, before the searchable ones are drawn."""
        recipe = find_recipe(self.recipe, model, self.optimizer)
        if self.steps:
            recipe = replace(recipe, warmup_steps=min(recipe.warmup_steps, self.steps // 10))
        stated = self.model_dump(
            include={"epochs", "warmup_steps", "gradient_clip", "label_smoothing", "precision"},
            exclude_none=True,
        )
        return replace(recipe, steps=self.steps or 0, **stated)

    def completed(self, models: Sequence[object]) -> "Training":
        """With the recipe's value for each key that is left out, where the models agree on it."""
        recipes = [find_recipe(self.recipe, model, self.optimizer) for model in models]
        unstated = {}
        for name in ("epochs", "batch_size", "learning_rate", "weight_decay"):
            first, *others = {getattr(recipe, name) for recipe in recipes}
            if getattr(self, name) is None and not others:
                unstated[name] = first if name == "epochs" else (first,)
        if steps := self.steps or (self.epochs is None and max(each.steps for each in recipes)):
            epochs = self.epochs or max(1, min(_EPOCHS_OF_STEPS, steps // _SHORTEST_EPOCH))
            unstated |= {"steps": steps, "epochs": epochs}
            for name, most in (("epochs", steps), ("warmup_steps", steps // 2)):
                with under(name):
                    if (getattr(self, name) or 0) > most:
                        raise InputError(f"with {steps:,} steps, it can be at most {most:,}")
        if self.epochs is None and "epochs" not in unstated:
            raise InputError("the recipe trains these models for different times; give epochs")
        return self.model_copy(update=unstated)
