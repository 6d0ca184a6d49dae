"""A new activation module for each site of a network."""

import inspect
import pkgutil
from typing import Any

from torch import nn

from reca_search import plugins
from reca_search.activations.registry import ActivationConfig, configure, find_family
from reca_search.errors import InputError
from reca_search.user_code.tracebacks import describe_error

# An attribute, unlike a list of modules, survives copying and tracing.
_MARK = "_activation_family"


def make_activation(
    config: ActivationConfig, shape: tuple[int, ...], channel_dim: int = 1
) -> nn.Module:
    """A new module for a site whose samples have `shape`. `channel_dim` counts the batch axis."""
    family = find_family(config.family)
    config = configure(config.family, **config.settings)
    own = plugins.is_reference(family.target)
    target: Any = plugins.load(family.target) if own else pkgutil.resolve_name(family.target)
    accepted = inspect.signature(target).parameters
    arguments: dict[str, Any] = {k: v for k, v in config.settings.items() if k in accepted}
    granularity = config.settings.get("granularity", "layer") if shape else "layer"
    if granularity == "channel":
        axis = _channel_axis(shape, channel_dim)
        broadcast = (shape[axis],) + (1,) * (len(shape) - 1 - axis)
        arguments["shape"] = broadcast if own else shape[axis]
    elif "shape" in accepted:
        arguments["shape"] = tuple(shape) if granularity == "neuron" else ()
    if "channel_dim" in accepted:
        arguments["channel_dim"] = channel_dim
    try:
        module = target(**arguments)
    except Exception as error:
        raise InputError(f"{config.family} failed: {describe_error(error)}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{config.family} gave a {type(module).__name__}, not a torch.nn.Module")
    setattr(module, _MARK, config.family)
    return module


def activations_in(model: nn.Module, family: str) -> dict[str, nn.Module]:
    """The modules that `make_activation` made for a family, by their names in `model`."""
    family = configure(family).family
    return {name: m for name, m in model.named_modules() if vars(m).get(_MARK) == family}


def _channel_axis(shape: tuple[int, ...], channel_dim: int) -> int:
    if channel_dim == 0 or abs(channel_dim) > len(shape):
        raise InputError(f"channel_dim={channel_dim} is not an axis of samples of shape {shape}")
    return channel_dim - 1 if channel_dim > 0 else channel_dim + len(shape)
