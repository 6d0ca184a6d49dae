"""A user's model. Its factory either takes our activations, or has its own swapped for them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from reca_search.activations.factory import activations_in
from reca_search.activations.registry import ORIGINAL, ActivationConfig
from reca_search.errors import InputError
from reca_search.models.own_build import (
    RELU,
    build_unswapped,
    factory_of,
    rehearse,
)
from reca_search.models.registry import ModelConfig
from reca_search.models.seeding import derived_seed
from reca_search.models.sites import Sites
from reca_search.settings import counted
from reca_search.user_code.process_state import preserved_process_state, seeded_process_state
from reca_search.user_code.reference import CodeReference

# How torch, torchvision, timm and transformers say that an image is of the wrong size.
_WRONG_SIZE = re.compile(
    r"shapes cannot be multiplied|is invalid for input of size|must match the size of tensor"
    r"|Sizes of tensors must match|Given normalized_shape|Output size is too small"
    r"|Kernel size can't be greater|Padding size should be less|more than 1 spatial element"
    r"|(image|img|input)[ _](height|width|size|resolution)",
    re.IGNORECASE,
)


def construct(
    model: ModelConfig, classes: int, shape: tuple[int, ...], sites: Sites, seed: int
) -> nn.Module:
    """The model that a user's factory builds for this seed, with the activations of `sites`."""
    with _size_advice():
        network, takes_ours = build_unswapped(model, classes, shape, sites, seed)
    if takes_ours or sites.config.family == ORIGINAL:
        return network

    # Here, as it imports torch's tracers.
    from reca_search.models.swap.replace import replace_activations

    with _size_advice(), seeded_process_state(derived_seed(seed, "swap")):
        return replace_activations(network, sites.config, torch.zeros(2, *shape), model.swap)


def describe_own_model(
    model: ModelConfig, activation: ActivationConfig, classes: int, example: Tensor
) -> list[str]:
    """A few lines on where `activation` goes in a user's model; none for a built-in one."""
    if not isinstance(model.name, CodeReference):
        return []
    if activation.family == ORIGINAL:
        return ["Left as it is"]
    from reca_search.models.swap.replace import describe_swap

    shape = tuple(example.shape[1:])
    network, takes_ours = build_unswapped(model, classes, shape, Sites(activation), 0)
    if takes_ours:
        asked = counted(len(activations_in(network)), "activation")
        return [f"Its factory asks for {asked}, and nothing else is replaced"]
    with _size_advice(), seeded_process_state(0):
        return describe_swap(network, activation, example, model.swap)


def same_as_format_1(model: ModelConfig, classes: int, shape: tuple[int, ...]) -> bool:
    """Whether an activation goes to the sites and axes in this model that format 1 chose."""
    if not isinstance(model.name, CodeReference):
        return True
    from reca_search.models.swap import replace

    network, takes_ours = build_unswapped(model, classes, tuple(shape), RELU, 0)
    with preserved_process_state():
        return takes_ours or replace.same_as_format_1(network, torch.zeros(2, *shape))


def size_hint(error: BaseException) -> str:
    """A sentence on `data.image_size` if the size of the images may be the cause, or nothing."""
    while error.__cause__ is not None:
        error = error.__cause__
    if not _WRONG_SIZE.search(str(error)):
        return ""
    return "If it is made for another size, set data.image_size"


def can_narrow(model: ModelConfig, classes: int, shape: tuple[int, ...]) -> bool:
    """Whether a widening activation's `width: matched` applies. If not, `swap` says why."""
    if not isinstance(model.name, CodeReference):
        return True
    if not rehearse(factory_of(model, classes, shape), 0).asked:
        return False
    if type(model.settings.get("width")) not in (int, float):
        raise InputError(
            f"{model.name} has no numeric `width` argument by which to match ReLU's parameter "
            "count; add one, or give the activation `width: full`"
        )
    return True


@contextmanager
def _size_advice() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if hint := size_hint(error):
            raise InputError(f"{error}. {hint}") from error
        raise
