"""A user's model. Its factory either takes our activations, or has its own swapped for them."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from reca_search import plugins
from reca_search.activations.registry import ActivationConfig
from reca_search.errors import InputError
from reca_search.models.sites import Sites
from reca_search.settings import Scalar
from reca_search.user_code.tracebacks import describe_error

RELU = Sites(ActivationConfig("relu"))
SIZE_HINT = "If it is made for another size, set data.image_size"


def construct(
    name: str, classes: int, shape: tuple[int, ...], sites: Sites, arguments: Mapping[str, Scalar]
) -> nn.Module:
    """The model that `file.py:factory` builds, with the activations of `sites`."""
    call = partial(_call, name, classes, shape, arguments)
    # Which sites are the early half is known only once they have been counted.
    if count := count_sites(name, classes, shape, arguments):
        return _with_ours(call, sites, count // 2)[0]

    from reca_search.models.swap.replace import swap  # here, as it imports torch's tracers

    network = call()
    try:
        return swap(network, sites.config, torch.zeros(2, *shape), channel_dim=None)
    except InputError as error:
        if isinstance(error.__cause__, RuntimeError):
            raise InputError(f"{error}. {SIZE_HINT}") from error
        raise


def _call(
    name: str, classes: int, shape: tuple[int, ...], arguments: Mapping[str, Scalar], **more: Any
) -> nn.Module:
    offered = {"classes": classes, "num_classes": classes, "input_shape": shape, **arguments}
    factory = plugins.load(name)
    accepted = inspect.signature(factory).parameters
    try:
        network = factory(**{k: v for k, v in offered.items() if k in accepted}, **more)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} failed: {describe_error(error)}") from error
    if not isinstance(network, nn.Module):
        raise InputError(f"{name} gave a {type(network).__name__}, not a torch.nn.Module")
    return network


def count_sites(
    name: str, classes: int, shape: tuple[int, ...], arguments: Mapping[str, Scalar]
) -> int:
    """How many activations the factory asks us for: none, if its own are to be swapped."""
    argument = inspect.signature(plugins.load(name)).parameters.get("activation")
    if argument is None:
        return 0
    # Such as `activation=nn.ReLU`: a model that is not written for ours keeps its own default.
    has_its_own = argument.default not in (argument.empty, None)
    try:
        with torch.random.fork_rng(devices=[]):
            _, count = _with_ours(partial(_call, name, classes, shape, arguments), RELU, 0)
    except InputError:
        if has_its_own:
            return 0
        raise
    if not count and not has_its_own:
        raise InputError(f"{name} takes `activation` but never calls it with a site's shape")
    return count


def _with_ours(call: Callable[..., nn.Module], sites: Sites, early: int) -> tuple[nn.Module, int]:
    asked = itertools.count()

    def activation(shape: int | Sequence[int] | None = None, channel_dim: int = 1) -> nn.Module:
        if shape is None or isinstance(shape, bool):
            raise InputError(
                "call `activation` with the shape of one sample, as in activation((16, 32, 32)), "
                "or give that argument a default, such as nn.ReLU"
            )
        sample = (shape,) if isinstance(shape, int) else tuple(shape)
        with torch.random.fork_rng(devices=[]):  # so the other layers' weights do not change
            return sites.activation(sample, next(asked) < early, channel_dim)

    return call(activation=activation), next(asked)
