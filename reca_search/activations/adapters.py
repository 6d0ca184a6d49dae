"""Modules that fit a user's activation, as it is written, to a site."""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from reca_search.errors import InputError


class FunctionActivation(nn.Module):
    """A function of the input, with values for its further arguments."""

    def __init__(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
        super().__init__()
        self.name = getattr(function, "__name__", repr(function))
        self.arguments = dict(arguments)
        if isinstance(function, torch.jit.ScriptFunction):
            scripted = function  # which cannot be copied, as a plain function can

            def function(x: Tensor, **named: Any) -> Any:
                return scripted(x, **named)

        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        y = self.function(x, **self.arguments)
        if not isinstance(y, Tensor):
            raise InputError(
                f"{self.name} gave a {type(y).__name__} for a tensor; expected a tensor"
            )
        return y

    def extra_repr(self) -> str:
        return ", ".join([self.name, *(f"{k}={v!r}" for k, v in self.arguments.items())])


class Rearranged(nn.Module):
    """Gives `activation` a tensor of `rank` axes with the channels second, or last if it is 2."""

    def __init__(self, activation: nn.Module, channel_dim: int, rank: int) -> None:
        super().__init__()
        self.activation, self.channel_dim, self.rank = activation, channel_dim, rank

    def forward(self, x: Tensor) -> Tensor:
        axis = -1 if self.rank == 2 else 1
        moved = x.movedim(self.channel_dim, axis)
        if self.rank == 2:
            given = moved.flatten(0, -2)
        elif moved.dim() == self.rank:
            given = moved
        else:
            given = moved.reshape(
                *moved.shape[:2], math.prod(moved.shape[2:]), *[1] * (self.rank - 3)
            )
        return self.activation(given).reshape(moved.shape).movedim(axis, self.channel_dim)


def fit_layout(activation: nn.Module, shape: tuple[int, ...], axis: int) -> nn.Module:
    """A module that was told its number of channels, arranged so that it finds them on `axis`.

    ACON expects images, and Snake sequences, whatever the site has. Sizes that differ from the
    number of channels show which layout a module takes.
    """
    channels = shape[axis]
    other = 3 if channels == 2 else 2
    probe = deepcopy(activation).eval()

    def takes(*sizes: int) -> bool:
        try:
            with torch.no_grad():
                return probe(torch.ones(other, *sizes)).shape == (other, *sizes)
        except Exception:
            return False

    if not takes(*(channels if index == axis else other for index in range(len(shape)))):
        for rank in (4, 3, 2):
            if takes(channels, *[other] * (rank - 2)):
                return Rearranged(activation, axis + 1, rank)
    return activation
