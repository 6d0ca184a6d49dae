"""Turns a study file into a `Study`, or into one short message about what is wrong in it."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from reca_search.config.document import Document
from reca_search.config.entries import label_baselines, told_apart
from reca_search.config.study import FORMAT, Study, StudySource
from reca_search.errors import InputError
from reca_search.keys import KeyedError, under
from reca_search.training.recipes import find_recipe
from reca_search.user_code.reference import is_reference

# A ResNet diverges from an alpha of about 0.55.
DEFAULT_SPACE = {
    "reca": {
        "alpha": {"low": 0.25, "high": 0.55},
        "beta": {"low": 0, "high": 2},
        "delta": {"low": 0, "high": 2},
    }
}


def default_baselines(own_model: bool) -> list[str]:
    """A user's model may be pretrained with an activation of its own, which ReLU would wreck."""
    return ["original" if own_model else "relu"]


def read_study(
    source: StudySource,
    overrides: Mapping[str, Any] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Study:
    """Read and check a study.

    `overrides` maps dotted keys to values, as `--set` does. `defaults` are those that a stored
    study began with, which hold in place of today's.
    """
    document = Document(source)

    def default_lists() -> dict[str, Any]:
        baselines = default_baselines(is_reference(str(document.get("model"))))
        return {"model": [], "space": DEFAULT_SPACE, "baselines": baselines, **(defaults or {})}

    for dotted, value in (overrides or {}).items():
        document.override(dotted, value, default_lists())
    values = document.with_defaults({"name": document.name, **default_lists()})
    try:
        return _completed(Study.model_validate(values, context=document))
    except ValidationError as invalid:
        first = invalid.errors()[0]
        cause = first["ctx"]["error"]
        raise document.blame(first["loc"] + getattr(cause, "path", ()), str(cause)) from None
    except KeyedError as error:
        raise document.blame(error.path, str(error)) from None


def _completed(study: Study) -> Study:
    """The study with its labels, and with the defaults that depend on other keys."""
    with under("model"):
        if not study.model:
            raise InputError("missing; expected a name such as resnet32, or file.py:factory")
    with under("space"):
        if not study.space and not study.baselines:
            raise InputError("there is nothing to train; name a family or a baseline")
    with under("swap"):
        if any(v is not None for _, v in study.swap) and all(
            isinstance(model.key, str) for model in study.model
        ):
            raise InputError("this applies only to a model of your own, named as file.py:factory")
    training = study.training
    recipes = [find_recipe(training.recipe, m.key, training.optimizer) for m in study.model]
    unstated = {}
    for name in ("epochs", "batch_size", "learning_rate", "weight_decay"):
        first, *others = {getattr(recipe, name) for recipe in recipes}
        if getattr(training, name) is None and not others:
            unstated[name] = first if name == "epochs" else (first,)
    study = study.changed("training", **unstated)
    with under("training"):
        if study.training.epochs is None:
            raise InputError("the recipe trains these models for different times; give epochs")
    grace = study.search.grace_epochs or max(1, study.training.epochs // 10)

    named = told_apart([*study.space, *study.baselines])
    families = named[: len(study.space)]
    baselines = label_baselines(named[len(study.space) :], families)
    # A family that is nothing but one of the baselines is trained once, as that baseline.
    taken = [(baseline.key, baseline.domains) for baseline in baselines]
    return study.changed("search", grace_epochs=grace).model_copy(
        update={
            "format": FORMAT,
            "model": tuple(told_apart(study.model)),
            "space": tuple(each for each in families if (each.key, each.domains) not in taken),
            "baselines": tuple(baselines),
        }
    )
