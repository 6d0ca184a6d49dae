"""Turns a study file into a `Study`, or into one short message about what is wrong in it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from reca_search.activations.registry import FAMILIES, SHARED
from reca_search.config.document import Document
from reca_search.config.domains import Range, is_fixed
from reca_search.config.entries import Entry, label_baselines, told_apart
from reca_search.config.language import default_task, fitted_to_its_models
from reca_search.config.libraries import with_library_defaults
from reca_search.config.loop import with_its_loop
from reca_search.config.study import FORMAT, FinalsSettings, Study, StudySource
from reca_search.errors import InputError
from reca_search.keys import KeyedError, under
from reca_search.settings import match, spelling
from reca_search.user_code.reference import is_reference

# A ResNet diverges from an alpha of about 0.55.
DEFAULT_SPACE = {
    "reca": {
        "alpha": {"low": 0.25, "high": 0.55},
        "beta": {"low": 0, "high": 2},
        "delta": {"low": 0, "high": 2},
    }
}
FAMILY_LEARNING_RATES = Range(1e-4, 3e-2, log=True)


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
    document, defaults = Document(source), defaults or {}
    own_space = document.get("space") is not None or "space" in map(spelling, overrides or {})

    def default_lists() -> dict[str, Any]:
        baselines = default_baselines(
            is_reference(str([document.get("model"), document.get("task")]))
        )
        return {
            "model": [],
            "space": DEFAULT_SPACE,
            "baselines": defaults.get("baselines", baselines),
        }

    for dotted, value in (overrides or {}).items():
        document.override(dotted, value, {"task": [], **default_lists()})
    unstated = {"name": document.name, "task": default_task(document), **default_lists()}
    values = document.with_defaults(unstated)
    try:
        study = Study.model_validate(values, context=document)
        return _completed(with_its_loop(_with_fair_defaults(study, defaults, own_space)))
    except ValidationError as invalid:
        first = invalid.errors()[0]
        cause = first["ctx"]["error"]
        raise document.blame(first["loc"] + getattr(cause, "path", ()), str(cause)) from None
    except KeyedError as error:
        raise document.blame(error.path, str(error)) from None


def _with_fair_defaults(study: Study, stored: Mapping[str, Any], own_space: bool) -> Study:
    """Learning rates are tuned and searched unless the paper's recipe is to be reproduced."""
    fair = study.training.recipe != "paper"

    def with_rate(family: Entry) -> Entry:
        levels = not is_fixed(family.domains.get("granularity", ("",)))
        wanted = levels or (family.key == "reca" and not own_space)
        open_to_us = family.defaults.get("learning_rate") == SHARED
        trained = family.domains.get("frozen") != (True,)
        if wanted and open_to_us and trained and "learning_rate" not in family.stated:
            return replace(
                family, domains={**family.domains, "learning_rate": FAMILY_LEARNING_RATES}
            )
        return family

    if fair and stored.get("family_learning_rate") != SHARED:
        study = study.model_copy(update={"space": tuple(map(with_rate, study.space))})
    usual = FinalsSettings(tune=stored.get("tune", fair), seeds=stored.get("seeds", "auto"))
    unstated = {name: value for name, value in usual if getattr(study.finals, name) is None}
    if study.finals.by is not None:
        with under("finals", "by"):
            unstated["by"] = _setting_with_levels(study, study.finals.by)
    return study.changed("finals", **unstated)


def _setting_with_levels(study: Study, given: str) -> str:
    """Any family's setting will do, so that narrowing the space does not spoil `finals.by`."""
    known = [name for each in FAMILIES.values() for name in each.settings]
    own = [name for each in study.space for name in each.domains]
    name = match(given, dict.fromkeys([*own, *known]), "setting")
    for family in study.space:
        if isinstance(family.domains.get(name), Range):
            raise InputError(f"{family.name}.{name} is a range; give it a list of levels")
    return name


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
            raise InputError("this applies only to a model of your own, or of a library's")
    study = with_library_defaults(fitted_to_its_models(study))
    with under("training"):
        training = study.training.completed([model.key for model in study.model])
    study = study.model_copy(update={"training": training})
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
