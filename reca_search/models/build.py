"""A network from its architecture and its activation."""

import math
import pkgutil
import zlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import nn

from reca_search import plugins
from reca_search.activations.registry import ActivationConfig, configure
from reca_search.errors import InputError
from reca_search.models import own
from reca_search.models.layers import Conv, Linear
from reca_search.models.registry import ModelConfig, configure_model, find_architecture
from reca_search.models.sites import Sites
from reca_search.settings import Number, Scalar


def build_model(
    model: str | ModelConfig,
    classes: int = 10,
    input_shape: Sequence[int] = (3, 32, 32),
    activation: str | ActivationConfig = "relu",
    *,
    seed: int | None = None,
    fold: bool = True,
    **settings: Scalar,
) -> nn.Module:
    """A new network for images of `input_shape`; `settings` are the architecture's, such as width.

    With one `seed`, layers of the same name and shape start with the same weights whatever the
    activation. Without `fold`, reflected ReLU really computes its four outputs.
    """
    if isinstance(model, str):
        model = ModelConfig(model)
    if isinstance(activation, str):
        activation = ActivationConfig(activation)
    config = configure_model(model.name, **{**model.settings, **settings})
    activation = configure(activation.family, **activation.settings)
    shape = tuple(input_shape)
    if len(shape) != 3 or min(shape) < 1:
        raise InputError(f"input_shape: {shape} is not allowed; expected (channels, height, width)")
    if classes < 1:
        raise InputError(f"classes: {classes} is not allowed; expected at least 1")
    if seed is None:
        seed = int(torch.randint(2**31, (), device="cpu"))
    sites = Sites(activation, fold)
    architecture = find_architecture(config.name)
    arguments = {**architecture.fixed, **config.settings}
    with torch.random.fork_rng(devices=[]):
        matched = activation.settings.get("width") == "matched"
        if matched and _can_match(config.name, classes, shape, arguments):
            frozen = (tuple(arguments.items()), tuple(activation.settings.items()))
            arguments["width"] = _matched_width(
                config.name, classes, shape, activation.family, *frozen
            )
        torch.default_generator.manual_seed(seed)
        network = _construct(config.name, classes, shape, sites, arguments)
        for name, layer in network.named_modules():
            if isinstance(layer, Conv | Linear) and not layer.weight.is_meta:
                torch.default_generator.manual_seed(zlib.crc32(f"{seed}/{name}".encode()))
                layer.reset_parameters()
    return network


def count_parameters(network: nn.Module, folded: bool = False) -> int:
    """The trainable parameters; if `folded`, without the redundant half after a reflected ReLU."""
    total = sum(p.numel() for p in network.parameters() if p.requires_grad)
    layers = [m for m in network.modules() if isinstance(m, Conv | Linear) and m.folded]
    return total - folded * sum(layer.weight.numel() // 2 for layer in layers)


def _construct(
    name: str, classes: int, shape: tuple[int, ...], sites: Sites, arguments: Mapping[str, Scalar]
) -> nn.Module:
    if plugins.is_reference(name):
        return own.construct(name, classes, shape, sites, arguments)
    target: Any = pkgutil.resolve_name(find_architecture(name).target)
    network: nn.Module = target(classes, shape, sites, **arguments)
    return network


def _can_match(
    name: str, classes: int, shape: tuple[int, ...], arguments: Mapping[str, Scalar]
) -> bool:
    if plugins.is_reference(name):
        if not own.count_sites(name, classes, shape, arguments):
            return False  # `swap` says why a widening activation does not fit
        if not isinstance(find_architecture(name).settings.get("width"), Number):
            raise InputError(
                f"{name} has no numeric `width` argument by which to match ReLU's parameter "
                "count; add one, or give the activation `width: full`"
            )
    return True


@lru_cache(maxsize=64)
def _matched_width(
    name: str,
    classes: int,
    shape: tuple[int, ...],
    family: str,
    arguments: tuple[tuple[str, Scalar], ...],
    settings: tuple[tuple[str, Scalar], ...],
) -> float:
    """The width at which the network's folded parameter count is nearest to its ReLU twin's."""
    sites = Sites(ActivationConfig(family, dict(settings)))
    full: Any = dict(arguments)["width"]

    def count(width: float, source: Sites = sites) -> int:
        with torch.device("cpu" if plugins.is_reference(name) else "meta"):
            network = _construct(name, classes, shape, source, {**dict(arguments), "width": width})
        return count_parameters(network, folded=True)

    target = count(full, own.RELU)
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
