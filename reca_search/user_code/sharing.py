"""Copies what a user's code hands out more than once, such as a cached backbone."""

from copy import deepcopy
from typing import TYPE_CHECKING

from reca_search.errors import InputError

if TYPE_CHECKING:
    from torch import nn


def unshared(module: "nn.Module", twin: "nn.Module") -> "nn.Module":
    """`module`, or a copy of it if training it would change `twin`, which the same code built."""
    if module is not twin and not _addresses(module) & _addresses(twin):
        return module
    try:
        return deepcopy(module)
    except Exception as error:
        raise InputError(
            f"each new {type(module).__name__} shares weights with the last, and they cannot be "
            f"copied ({error}). Build or load them anew in each call"
        ) from error


def _addresses(module: "nn.Module") -> set[int]:
    from torch import nn, strided

    return {
        id(each) if nn.parameter.is_lazy(each) or each.layout != strided else each.data_ptr()
        for each in (*module.parameters(), *module.buffers())
    } - {0}
