"""The study as its folder keeps it."""

import io
from dataclasses import asdict
from typing import Any

from ruamel.yaml import YAML

from reca_search.config.study import Domain, Entry, Range, Study
from reca_search.store.folder import FORMAT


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
            **({"optimizer": training.optimizer} if training.optimizer else {}),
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
