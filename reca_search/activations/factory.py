"""A new activation module for each site of a network."""

import pkgutil
from typing import Any

import torch
from torch import nn

from reca_search.activations.adapters import FunctionActivation, fit_layout
from reca_search.activations.registry import ActivationConfig, configure, find_family
from reca_search.activations.signature import CHANNELS, channel_arguments, is_function_of_input
from reca_search.errors import InputError
from reca_search.settings import Required
from reca_search.user_code.arguments import arguments_of
from reca_search.user_code.loading import load
from reca_search.user_code.process_state import seeded_process_state
from reca_search.user_code.reference import CodeReference
from reca_search.user_code.sharing import unshared
from reca_search.user_code.sources import Target
from reca_search.user_code.tracebacks import reported_as

# An attribute, unlike a list of modules, survives copying and tracing.
_MARK = "_activation_family"


def make_activation(
    config: ActivationConfig, shape: tuple[int, ...], channel_dim: int = 1
) -> nn.Module:
    """A new module for a site whose samples have `shape`. `channel_dim` counts the batch axis."""
    config = configure(config.family, **config.settings)
    if config.gated:
        raise InputError(f"{config.family} is gated, and only the built-in gpt's MLP has a gate")
    family = find_family(config.family)
    if isinstance(family.target, CodeReference):
        module = _make_own(family.target, config, tuple(shape), channel_dim)
    else:
        target = pkgutil.resolve_name(family.target)
        offered: dict[str, Any] = {**config.settings, "channel_dim": channel_dim, "shape": ()}
        if "granularity" in config.settings:
            own = _parameter_shape(config, tuple(shape), channel_dim)
            offered["shape"] = own[0] if own and config.granularity == "channel" else own
        module = target(**{k: v for k, v in offered.items() if k in arguments_of(target)})
    setattr(module, _MARK, _mark(family.key))
    return module


def activations_in(
    model: nn.Module, family: str | CodeReference | Target | None = None
) -> dict[str, nn.Module]:
    """The modules that `make_activation` made, or those of one family, by their names."""
    made = {name: module for name, module in model.named_modules() if _MARK in vars(module)}
    if family is None:
        return made
    mark = _mark(find_family(family).key)
    return {name: module for name, module in made.items() if vars(module)[_MARK] == mark}


def is_activation(module: nn.Module, family: str | CodeReference) -> bool:
    """Whether `make_activation` made it, or what it is a copy of, for this family."""
    return vars(module).get(_MARK) == _mark(family)


def _mark(key: str | CodeReference) -> str:
    return key if isinstance(key, str) else key.digest


def _make_own(
    reference: CodeReference, config: ActivationConfig, shape: tuple[int, ...], channel_dim: int
) -> nn.Module:
    family, target = find_family(reference), load(reference)
    arguments: dict[str, Any] = {name: config.settings[name] for name in family.user_arguments}
    counts = channel_arguments(target) + [
        name
        for name, value in arguments.items()
        if value == CHANNELS and isinstance(family.settings[name], Required)
    ]
    for name in counts:
        arguments[name] = shape[_channel_axis(shape, channel_dim)]
    if "shape" in arguments_of(target):
        arguments["shape"] = _parameter_shape(config, shape, channel_dim)
    if "channel_dim" in arguments_of(target):
        arguments["channel_dim"] = channel_dim
    if is_function_of_input(target):
        return FunctionActivation(target, arguments)
    dtype = torch.get_default_dtype()
    with reported_as(f"{reference} failed"):
        with seeded_process_state(int(torch.randint(2**31, (), device="cpu"))):
            module = target(**arguments)
            if not isinstance(module, nn.Module):
                raise InputError(
                    f"{reference} gave a {type(module).__name__}, not a torch.nn.Module"
                )
            module = unshared(module, target(**arguments))
            if torch.get_default_dtype() != dtype:
                module.to(dtype)
        if counts and not family.widens:
            module = fit_layout(module, shape, _channel_axis(shape, channel_dim))
    return module


def _parameter_shape(
    config: ActivationConfig, shape: tuple[int, ...], channel_dim: int
) -> tuple[int, ...]:
    """The shape that broadcasts one value to each layer, channel or neuron."""
    if not shape or config.granularity == "layer":
        return ()
    if config.granularity == "neuron":
        return shape
    axis = _channel_axis(shape, channel_dim)
    return (shape[axis],) + (1,) * (len(shape) - 1 - axis)


def _channel_axis(shape: tuple[int, ...], channel_dim: int) -> int:
    if channel_dim == 0 or abs(channel_dim) > len(shape):
        raise InputError(f"channel_dim={channel_dim} is not an axis of samples of shape {shape}")
    return channel_dim - 1 if channel_dim > 0 else channel_dim + len(shape)
