"""A network from its architecture and its activation."""

import math
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from torch import nn

from reca_search.activations.registry import ActivationConfig, configure
from reca_search.errors import InputError
from reca_search.models import own
from reca_search.models.layers import Conv, Linear
from reca_search.models.own_build import RELU, refuse_selection, with_lazy_layers
from reca_search.models.own_factory import UserFactory
from reca_search.models.own_memory import refuse_too_large
from reca_search.models.registry import ModelConfig, configure_model, find_architecture
from reca_search.models.seeding import derived_seed
from reca_search.models.sites import Sites
from reca_search.settings import Scalar
from reca_search.user_code.loading import load
from reca_search.user_code.process_state import seeded_process_state
from reca_search.user_code.reference import CodeReference
from reca_search.user_code.sources import Target


def build_model(
    model: str | CodeReference | Target | ModelConfig,
    classes: int = 10,
    input_shape: Sequence[int] = (3, 32, 32),
    activation: str | CodeReference | Target | ActivationConfig = "relu",
    *,
    seed: int | None = None,
    fold: bool = True,
    **settings: Scalar,
) -> nn.Module:
    """A new network for images of `input_shape`; `settings` are the architecture's, such as width.

    With one `seed`, layers of the same name and shape start with the same weights whatever the
    activation. Without `fold`, reflected ReLU really computes its four outputs.
    """
    if isinstance(model, ModelConfig):
        config = configure_model(model.name, **{**model.settings, **settings})
        config = replace(config, swap=model.swap)
    else:
        config = configure_model(model, **settings)
    if isinstance(activation, ActivationConfig):
        activation = configure(activation.family, **activation.settings)
    else:
        activation = configure(activation)
    shape = tuple(input_shape)
    if len(shape) != 3 or min(shape) < 1:
        raise InputError(f"input_shape: {shape} is not allowed; expected (channels, height, width)")
    if classes < 1:
        raise InputError(f"classes: {classes} is not allowed; expected at least 1")
    if seed is None:
        seed = int(torch.randint(2**31, (), device="cpu"))
    if isinstance(config.name, CodeReference):
        refuse_too_large(config, classes, shape)
    else:
        refuse_selection(config)
    if activation.matches_width and own.can_narrow(config, classes, shape):
        frozen = (tuple(config.settings.items()), tuple(activation.settings.items()))
        width = _matched_width(config.name, classes, shape, activation.family, *frozen)
        config = replace(config, settings={**config.settings, "width": width})
    with seeded_process_state(seed):
        if isinstance(activation.family, CodeReference):
            load(activation.family, afresh=True)
        sites = Sites(activation, fold)
        if isinstance(config.name, CodeReference):
            network = own.construct(config, classes, shape, sites, seed)
        else:
            network = _construct(config.name, classes, shape, sites, config.settings)
        for name, layer in network.named_modules():
            if isinstance(layer, Conv | Linear) and not layer.weight.is_meta:
                torch.default_generator.manual_seed(derived_seed(seed, name))
                layer.reset_parameters()
    return network


def count_parameters(network: nn.Module, folded: bool = False) -> int:
    """The trainable parameters; if `folded`, without the redundant half after a reflected ReLU."""
    total = sum(p.numel() for p in network.parameters() if p.requires_grad)
    layers = [m for m in network.modules() if isinstance(m, Conv | Linear) and m.folded]
    return total - folded * sum(layer.weight.numel() // 2 for layer in layers)


def _construct(
    name: str, classes: int, shape: tuple[int, ...], sites: Sites, settings: Mapping[str, Scalar]
) -> nn.Module:
    architecture = find_architecture(name)
    target = pkgutil.resolve_name(str(architecture.target))
    return target(classes, shape, sites, **{**architecture.fixed, **settings})


@lru_cache(maxsize=64)
def _matched_width(
    name: str | CodeReference,
    classes: int,
    shape: tuple[int, ...],
    family: str | CodeReference,
    model_settings: tuple[tuple[str, Scalar], ...],
    settings: tuple[tuple[str, Scalar], ...],
) -> float:
    """The width at which the network's folded parameter count is nearest to its ReLU twin's."""
    sites = Sites(ActivationConfig(family, dict(settings)))
    full: Any = {**find_architecture(name).fixed, **dict(model_settings)}["width"]

    def count(width: float, source: Sites = sites) -> int:
        narrowed = {**dict(model_settings), "width": width}
        if isinstance(name, CodeReference):
            built = UserFactory(name, classes, shape, narrowed)(0, source, device="cpu")
            return count_parameters(with_lazy_layers(built.network, shape), folded=True)
        with torch.device("meta"), torch.random.fork_rng(devices=[]):
            return count_parameters(_construct(name, classes, shape, source, narrowed), folded=True)

    target = count(full, RELU)
    misses = {}
    low, high = 0.0, float(full)
    # The count grows about as the square of the width, which makes a good first guess.
    guess = min(high, full * math.sqrt(target / count(full)))
    for _ in range(8):
        width = max(1, round(guess)) if isinstance(full, int) else guess
        misses[width] = miss = count(width) / target - 1
        if abs(miss) < 0.015:
            break
        low, high = (low, guess) if miss > 0 else (guess, high)
        guess /= math.sqrt(1 + miss)
        if not low < guess < high:
            guess = (low + high) / 2
    return min(misses, key=lambda width: abs(misses[width]))
