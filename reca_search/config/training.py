"""The keys under `training`."""

from collections.abc import Sequence
from typing import Annotated, get_args

from reca_search.config.domains import Domain, Range, searchable
from reca_search.errors import InputError
from reca_search.keys import Section, count, one_of
from reca_search.settings import Number
from reca_search.training.recipes import Optimizer, Precision, RecipeName, find_recipe


class Training(Section):
    """The recipe, and the departures from it."""

    recipe: Annotated[RecipeName, one_of("How networks are trained", *get_args(RecipeName))] = (
        "standard"
    )
    optimizer: Annotated[
        Optimizer | None, one_of("In place of the recipe's", *get_args(Optimizer))
    ] = None
    epochs: Annotated[int, count("Of a whole run; by default the recipe's", 1, 100_000)] = None  # type: ignore[assignment]
    batch_size: Annotated[
        Domain | None, searchable("Examples in a step", Number(2, 2, 65_536, integer=True))
    ] = None
    learning_rate: Annotated[
        Domain | None, searchable("At the start", Number(1, low=0, exclusive=True))
    ] = None
    weight_decay: Annotated[
        Domain | None, searchable("On all but the activations' parameters", Number(0, low=0))
    ] = None
    precision: Annotated[
        Precision, one_of("Of the forward and backward pass", *get_args(Precision))
    ] = "auto"

    @property
    def domains(self) -> dict[str, Domain]:
        """The searchable keys that the study states. A model's recipe decides the others."""
        return {name: value for name, value in self if isinstance(value, tuple | Range)}

    def completed(self, models: Sequence[object]) -> "Training":
        """With the recipe's value for each key that is left out, where the models agree on it."""
        recipes = [find_recipe(self.recipe, model, self.optimizer) for model in models]
        unstated = {}
        for name in ("epochs", "batch_size", "learning_rate", "weight_decay"):
            first, *others = {getattr(recipe, name) for recipe in recipes}
            if getattr(self, name) is None and not others:
                unstated[name] = first if name == "epochs" else (first,)
        if self.epochs is None and "epochs" not in unstated:
            raise InputError("the recipe trains these models for different times; give epochs")
        return self.model_copy(update=unstated)
