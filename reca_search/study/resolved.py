"""The study as its folder keeps it, and which later changes would make its trials incomparable."""

import io
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ruamel.yaml import YAML

from reca_search.study.config import Domain, Entry, Range, Study
from reca_search.study.folder import FORMAT
from reca_search.study.schema import SECTIONS
from reca_search.training.recipes import find_recipe


def plain_domain(domain: Domain) -> Any:
    """A domain as a study file writes it."""
    if isinstance(domain, Range):
        return {"low": domain.low, "high": domain.high} | ({"log": True} if domain.log else {})
    return domain[0] if len(domain) == 1 else list(domain)


def _entry(entry: Entry) -> dict[str, Any]:
    return {entry.name: {name: plain_domain(domain) for name, domain in entry.domains.items()}}


def _stated(record: Any) -> dict[str, Any]:
    return {name: value for name, value in asdict(record).items() if value is not None}


def resolved(study: Study) -> dict[str, Any]:
    """A study file that says the same as `study`, with every default written out."""
    training, budget = study.training, study.search.time_budget
    return {
        "format": FORMAT,
        "name": study.name,
        "data": _stated(study.data),
        "model": {name: each for model in study.models for name, each in _entry(model).items()},
        "training": {
            "recipe": training.recipe,
            "epochs": training.epochs,
            "precision": training.precision,
            **{name: plain_domain(domain) for name, domain in training.domains.items()},
        },
        "space": {name: each for family in study.space for name, each in _entry(family).items()},
        "baselines": [_entry(baseline) for baseline in study.baselines],
        "search": _stated(study.search) | ({"time_budget": f"{budget:f}s"} if budget else {}),
        "finals": _stated(study.finals),
        "resources": _stated(study.resources),
    }


def to_yaml(study: Study) -> str:
    text = io.StringIO()
    YAML().dump(resolved(study), text)
    return text.getvalue()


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
    recipe = asdict(find_recipe(study["training"]["recipe"], model))
    return {key: study["training"].get(key, recipe.get(key)) for key in SECTIONS["training"]}


def conflicts(old: dict[str, Any], new: dict[str, Any], same_data: bool) -> list[str]:
    """Each change, as `key: old -> new`, after which stored trials would not compare with new ones.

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
