"""The configurations that a study allows, and the names that their parameters go by."""

import itertools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from reca_search.activations.registry import ActivationConfig
from reca_search.config.domains import Domain, Range, default_in, is_fixed
from reca_search.config.entries import Entry
from reca_search.config.study import Study
from reca_search.models.registry import ModelConfig
from reca_search.models.swap.options import SwapOptions
from reca_search.settings import Scalar
from reca_search.training.records import RunConfig

Role = Literal["baseline", "candidate"]
# Chooses a searched parameter's value, given its name, its domain and its default.
Pick = Callable[[str, Domain, Any], Scalar]


def default_value(name: str, domain: Domain, default: Any) -> Scalar:
    """The `Pick` of the configuration with which a search starts."""
    return default_in(domain, default)


def random_value(generator: random.Random) -> Pick:
    """The `Pick` of a configuration at random."""

    def pick(name: str, domain: Domain, default: Any) -> Scalar:
        if not isinstance(domain, Range):
            return generator.choice(domain)
        if domain.integer:
            return generator.randint(int(domain.low), int(domain.high))
        if domain.log:
            return domain.low * (domain.high / domain.low) ** generator.random()
        return generator.uniform(domain.low, domain.high)

    return pick


def find_model(study: Study, model: ModelConfig) -> Entry | None:
    return next((entry for entry in study.model if entry.key == model.name), None)


def swap_options(study: Study, model: Entry) -> SwapOptions:
    stated = {name: value for name, value in study.swap if value is not None}
    return SwapOptions() if isinstance(model.key, str) else SwapOptions(**stated)


def parameters(study: Study, config: RunConfig, family: str) -> dict[str, Scalar]:
    """Everything in `config` that can be searched, given the name of its family."""
    entry = find_model(study, config.model)
    model = entry.name if entry else str(config.model.name)
    shared = ("batch_size", "learning_rate", "weight_decay")
    return {
        "activation": family,
        **{f"{family}.{name}": value for name, value in config.activation.settings.items()},
        "model": model,
        **{f"model.{model}.{name}": value for name, value in config.model.settings.items()},
        **{f"training.{name}": getattr(config.recipe, name) for name in shared},
    }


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
        family, models = self.entry.name, self.study.model
        return {
            "activation": (family,),
            **{f"{family}.{name}": domain for name, domain in self.entry.domains.items()},
            "model": tuple(model.name for model in models),
            **{f"model.{m.name}.{name}": d for m in models for name, d in m.domains.items()},
            **{f"training.{name}": d for name, d in self.study.training.domains.items()},
        }

    @cached_property
    def size(self) -> float:
        """How many configurations there are: infinity, with a continuous range."""
        models = sum(_size(model.domains) for model in self.study.model)
        return _size(self.entry.domains) * models * _size(self.study.training.domains)

    @cached_property
    def _level_parameter(self) -> str:
        return f"{self.entry.name}.{self.study.finals.by}"

    @cached_property
    def levels(self) -> tuple[Scalar, ...]:
        """The choices that it has for the setting `finals.by`, if several."""
        choices = self.domains.get(self._level_parameter, ())
        return choices if isinstance(choices, tuple) and len(choices) > 1 else ()

    def level(self, config: RunConfig) -> Scalar | None:
        return config.activation.settings[str(self.study.finals.by)] if self.levels else None

    def level_name(self, level: Scalar | None) -> str:
        by = self.study.finals.by
        which = f"per {level}" if by == "granularity" else f"with {by}={level}"
        return self.label if level is None else f"{self.label} {which}"

    def at_level(self, level: Scalar | None, pick: Pick) -> Pick:
        """`pick`, but for this level."""
        fixed = {} if level is None else {self._level_parameter: level}
        return lambda name, *rest: fixed[name] if name in fixed else pick(name, *rest)

    @cached_property
    def _listed_rates(self) -> tuple[Scalar, ...]:
        rates = self.study.training.learning_rate
        return rates if isinstance(rates, tuple) else ()

    def rung_group(self, config: RunConfig) -> tuple[Scalar | None, float | None]:
        """Rungs compare only trials of one level and one listed rate, so that neither is pruned."""
        return self.level(config), config.recipe.learning_rate if self._listed_rates else None

    @property
    def rung_groups(self) -> int:
        return (len(self.levels) or 1) * (len(self._listed_rates) or 1)

    @cached_property
    def openers(self) -> list[RunConfig]:
        """Its first trials: its defaults at each level, at each listed rate, and on each model."""
        first = self.parameters(self.draw())
        names = ["model", "training.learning_rate", self._level_parameter]
        listed = {
            name: sorted(domain, key=lambda value: value != first[name])
            for name in names
            if isinstance(domain := self.domains.get(name), tuple)
        }
        combinations = [
            dict(zip(listed, c, strict=True)) for c in itertools.product(*listed.values())
        ]
        return [
            self.draw(lambda name, *rest: each.get(name, default_value(name, *rest)))  # noqa: B023
            for each in combinations
        ]

    def parameters(self, config: RunConfig) -> dict[str, Scalar]:
        return parameters(self.study, config, self.entry.name)

    def allows(self, config: RunConfig) -> bool:
        return config.activation.family == self.entry.key and all(
            value in self.domains.get(name, (value,))
            for name, value in self.parameters(config).items()
        )

    def draw(self, pick: Pick = default_value) -> RunConfig:
        """The configuration that `pick` chooses. It is asked only about what applies."""

        def value(name: str, default: Any) -> Any:
            domain = self.domains[name]
            return (default_value if is_fixed(domain) else pick)(name, domain, default)

        def settings(prefix: str, entry: Entry) -> dict[str, Scalar]:
            return {name: value(f"{prefix}.{name}", each) for name, each in entry.defaults.items()}

        models, training = {model.name: model for model in self.study.model}, self.study.training
        model = models[value("model", next(iter(models)))]
        recipe = training.recipe_for(model.key)
        shared = {
            name: value(f"training.{name}", getattr(recipe, name)) for name in training.domains
        }
        return RunConfig(
            ActivationConfig(self.entry.key, settings(self.entry.name, self.entry)),
            ModelConfig(
                model.key, settings(f"model.{model.name}", model), swap_options(self.study, model)
            ),
            replace(recipe, **shared),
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


def on_its_axis(value: Scalar, domains: Sequence[Domain]) -> bool:
    """Whether a trial shows this value. Beside a range, `shared` means that it has none."""
    return not (isinstance(value, str) and any(isinstance(each, Range) for each in domains))


def allot(study: Study) -> dict[str, int]:
    """How many trials each contender gets: equal shares, but none more than it can use."""
    shares, left = {}, study.search.trials
    ordered = sorted(contenders(study), key=lambda contender: contender.size)
    for index, contender in enumerate(ordered):
        shares[contender.label] = int(min(contender.size, math.ceil(left / (len(ordered) - index))))
        left -= shares[contender.label]
    return shares
