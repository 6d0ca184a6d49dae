"""The configurations that a study allows, and the names that their parameters go by."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from reca_search import plugins
from reca_search.activations.registry import ActivationConfig
from reca_search.config.study import Domain, Entry, Range, Study, is_fixed
from reca_search.models.registry import ModelConfig, model_label
from reca_search.settings import Scalar
from reca_search.store.records import Role
from reca_search.training.recipes import find_recipe
from reca_search.training.records import RunConfig

# Chooses a searched parameter's value, given its name, its domain and its default.
Pick = Callable[[str, Domain, Scalar], Scalar]


def short_name(name: str) -> str:
    """A registered name, or what follows the file in `file.py:name`."""
    return plugins.split(name)[1] if plugins.is_reference(name) else name


def parameters(config: RunConfig) -> dict[str, Scalar]:
    """Everything in `config` that can be searched, under its parameter's name."""
    family, model = short_name(config.activation.family), model_label(config.model.name)
    shared = ("batch_size", "learning_rate", "weight_decay")
    return {
        "activation": family,
        **{f"{family}.{name}": value for name, value in config.activation.settings.items()},
        "model": model,
        **{f"model.{model}.{name}": value for name, value in config.model.settings.items()},
        **{f"training.{name}": getattr(config.recipe, name) for name in shared},
    }


def default_value(name: str, domain: Domain, default: Scalar) -> Scalar:
    """The default where the domain has it, else the first choice or the nearer end of the range."""
    if isinstance(domain, Range):
        return min(max(default, domain.low), domain.high)
    return default if default in domain else domain[0]


def _size(domains: Mapping[str, Domain]) -> float:
    return math.prod(
        len(d) if isinstance(d, tuple) else d.high - d.low + 1 if d.integer else math.inf
        for d in domains.values()
    )


@dataclass(frozen=True)
class Contender:
    """A searched family or a baseline, with the settings that all contenders share."""

    study: Study
    entry: Entry
    role: Role

    @property
    def label(self) -> str:
        return self.entry.label

    @cached_property
    def domains(self) -> dict[str, Domain]:
        """The domain of each of `parameters`, fixed ones too."""
        family, models = short_name(self.entry.name), self.study.models
        return {
            "activation": (family,),
            **{f"{family}.{name}": domain for name, domain in self.entry.domains.items()},
            "model": tuple(model.label for model in models),
            **{f"model.{m.label}.{name}": d for m in models for name, d in m.domains.items()},
            **{f"training.{name}": d for name, d in self.study.training.domains.items()},
        }

    @cached_property
    def size(self) -> float:
        """How many configurations there are: infinity, with a continuous range."""
        models = sum(_size(model.domains) for model in self.study.models)
        return _size(self.entry.domains) * models * _size(self.study.training.domains)

    def allows(self, config: RunConfig) -> bool:
        given = parameters(config).items()
        return all(value in self.domains.get(name, (value,)) for name, value in given)

    def draw(self, pick: Pick) -> RunConfig:
        """The configuration that `pick` chooses. It is asked only about what applies."""

        def value(name: str, default: Scalar) -> Any:
            domain = self.domains[name]
            return (default_value if is_fixed(domain) else pick)(name, domain, default)

        def settings(prefix: str, entry: Entry) -> dict[str, Scalar]:
            return {name: value(f"{prefix}.{name}", each) for name, each in entry.defaults.items()}

        models, training = {model.label: model for model in self.study.models}, self.study.training
        model = models[value("model", next(iter(models)))]
        recipe = find_recipe(training.recipe, model.name, training.optimizer)
        shared = {
            name: value(f"training.{name}", getattr(recipe, name)) for name in training.domains
        }
        return RunConfig(
            ActivationConfig(self.entry.name, settings(short_name(self.entry.name), self.entry)),
            ModelConfig(model.name, settings(f"model.{model.label}", model)),
            replace(recipe, epochs=training.epochs, precision=training.precision, **shared),
            self.study.search.seed,
        )


def contenders(study: Study) -> list[Contender]:
    """The baselines, then the families."""
    return [Contender(study, entry, "baseline") for entry in study.baselines] + [
        Contender(study, entry, "candidate") for entry in study.space
    ]


def searched(study: Study) -> dict[str, list[Domain]]:
    """`activation` and each parameter that differs between trials, with the domains it has."""
    found: dict[str, list[Domain]] = {}
    for contender in contenders(study):
        for name, domain in contender.domains.items():
            if domain not in found.setdefault(name, []):
                found[name].append(domain)
    return {
        name: domains
        for name, domains in found.items()
        if name == "activation" or len(domains) > 1 or not is_fixed(domains[0])
    }


def allot(study: Study) -> dict[str, int]:
    """How many trials each contender gets: equal shares, but none more than it can use."""
    shares, left = {}, study.search.trials
    ordered = sorted(contenders(study), key=lambda contender: contender.size)
    for index, contender in enumerate(ordered):
        shares[contender.label] = int(min(contender.size, math.ceil(left / (len(ordered) - index))))
        left -= shares[contender.label]
    return shares
