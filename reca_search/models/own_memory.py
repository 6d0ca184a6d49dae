"""The memory that a user's model needs, found before any of it is allocated."""

import warnings
from contextlib import suppress
from functools import lru_cache

import psutil
import torch
from torch import nn

from reca_search.errors import InputError
from reca_search.limits import usable_memory
from reca_search.models.own_build import factory_of, rehearse, with_lazy_layers
from reca_search.models.own_factory import UserFactory
from reca_search.models.registry import ModelConfig
from reca_search.settings import Scalar
from reca_search.user_code.process_state import preserved_process_state
from reca_search.user_code.reference import CodeReference
from reca_search.user_code.sources import live_objects

_COPIES = 3  # of a model's weights, while it is built and swapped


def weight_bytes(model: ModelConfig, classes: int, shape: tuple[int, ...]) -> int:
    """The size of a user's model, found without allocating it; 0 if its factory needs values."""
    factory = factory_of(model, classes, tuple(shape))
    # A live factory might keep what it builds, and hand out layers without values ever after.
    if factory.reference.digest in live_objects and not factory.reference.in_library:
        return 0
    return _weight_bytes(factory.reference, classes, factory.shape, (*factory.settings.items(),))


@lru_cache(maxsize=64)
def _weight_bytes(
    reference: CodeReference,
    classes: int,
    shape: tuple[int, ...],
    settings: tuple[tuple[str, Scalar], ...],
) -> int:
    factory = UserFactory(reference, classes, shape, dict(settings))
    with suppress(InputError), warnings.catch_warnings(action="ignore"):
        network = rehearse(factory, 0, device="meta").network
        with suppress(InputError), torch.device("meta"), preserved_process_state():
            with_lazy_layers(network, shape)
        tensors = [*network.parameters(), *network.buffers()]
        return sum(
            each.numel() * each.itemsize for each in tensors if not nn.parameter.is_lazy(each)
        )
    return 0


def refuse_too_large(model: ModelConfig, classes: int, shape: tuple[int, ...]) -> None:
    """Raise an InputError if building a user's model would use up this machine's memory."""
    size = weight_bytes(model, classes, shape)
    available = min(psutil.virtual_memory().available, usable_memory())
    if _COPIES * size > available:
        raise InputError(
            f"{model.name} is too large for this machine's memory: its weights take "
            f"{size / 2**30:,.1f} GiB, building it takes {_COPIES} times that, and "
            f"{available / 2**30:,.1f} GiB are free. Make it smaller"
        )
