"""The changes to a stored study after which its trials would not compare with new ones."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from reca_search.config.schema import SECTIONS
from reca_search.config.study import Range, Study
from reca_search.store.records import Manifest, Trial
from reca_search.training.recipes import find_recipe


def _covers(new: Any, old: Any) -> bool:
    """Whether a written domain allows every value that an earlier one did."""
    if isinstance(new, dict):
        olds = [old["low"], old["high"]] if isinstance(old, dict) else _choices(old)
        return all(value in Range(new["low"], new["high"]) for value in olds)
    return all(value in _choices(new) for value in _choices(old))


def _choices(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _narrowed(prefix: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for name in {**old, **new}:
        if not _covers(new.get(name), old.get(name)):
            yield f"{prefix}.{name}: {old.get(name, 'unset')} -> {new.get(name, 'unset')}"


def _training(study: dict[str, Any], model: str) -> dict[str, Any]:
    """The training section, with what it leaves to the recipe of one model."""
    stated = study["training"]
    recipe = asdict(find_recipe(stated["recipe"], model, stated.get("optimizer")))
    return {key: stated.get(key, recipe.get(key)) for key in SECTIONS["training"]}


def conflicts(old: dict[str, Any], new: dict[str, Any], same_data: bool) -> list[str]:
    """Each such change between two resolved studies, as `key: old -> new`.

    What all contenders share may only be widened. Families and baselines may change freely, as each
    trial keeps its own settings. Data is compared by content, so that its folder can move.
    """
    changes = []
    if not same_data:
        changes += list(_narrowed("data", old["data"], new["data"])) or ["data: the images differ"]
    if old["model"].keys() <= new["model"].keys():
        for name, settings in old["model"].items():
            changes += _narrowed(f"model.{name}", settings, new["model"][name])
    else:
        changes.append(f"model: {', '.join(old['model'])} -> {', '.join(new['model'])}")
    for model in old["model"]:
        changes += _narrowed("training", _training(old, model), _training(new, model))
    kept = ("seed", "grace_epochs", "reduction")
    changes += _narrowed("search", *({k: each["search"][k] for k in kept} for each in (old, new)))
    return list(dict.fromkeys(changes))


def departures(manifest: Manifest, first: Trial, study: Study) -> list[str]:
    """The changes that the other records show, for when the stored study.yaml itself was edited."""
    recipe = find_recipe(study.training.recipe, first.config.model.name, study.training.optimizer)
    pairs = {
        "training.recipe": (manifest.recipe, study.training.recipe),
        "training.optimizer": (first.config.recipe.optimizer, recipe.optimizer),
        "training.epochs": (manifest.epochs, study.training.epochs),
        "training.precision": (first.config.recipe.precision, study.training.precision),
        "search.seed": (manifest.seed, study.search.seed),
        "rungs": (list(manifest.rungs), list(study.rungs)),
    }
    return [f"{key}: {old} -> {new}" for key, (old, new) in pairs.items() if old != new]
