"""One call of a user's model factory, which sees no state of an earlier call."""

import inspect
import itertools
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from reca_search.errors import InputError
from reca_search.models.seeding import FixedSeeds, derived_seed
from reca_search.models.sites import Sites
from reca_search.settings import Scalar
from reca_search.user_code.arguments import arguments_of
from reca_search.user_code.loading import load, plain_names
from reca_search.user_code.process_state import seeded_process_state
from reca_search.user_code.reference import CodeReference
from reca_search.user_code.tracebacks import reported_as


@dataclass(frozen=True)
class Built:
    """What a call gave, how many activations it asked for, and whether it set a seed of its own."""

    network: nn.Module
    asked: int
    has_fixed_seed: bool


@dataclass(frozen=True)
class UserFactory:
    """A user's class or function, with what it is given for one model."""

    reference: CodeReference
    classes: int
    shape: tuple[int, ...]
    settings: Mapping[str, Scalar]

    def __call__(
        self,
        seed: int,
        sites: Sites | None = None,
        early: int = 0,
        *,
        mix_seeds: bool = False,
        device: str | None = None,
    ) -> Built:
        """Run its modules anew and call it; with `sites`, of which `early` are, as `activation`."""
        seeds, asked = FixedSeeds(seed, mix_seeds), itertools.count()

        def activation(shape: int | Sequence[int] | None = None, channel_dim: int = 1) -> nn.Module:
            if shape is None or isinstance(shape, bool):
                raise InputError(
                    "call `activation` with the shape of one sample, as in "
                    "activation((16, 32, 32)), or give that argument a default, such as nn.ReLU"
                )
            assert sites is not None
            index, sample = next(asked), (shape,) if isinstance(shape, int) else tuple(shape)
            # With random numbers of its own, so that the other layers' weights do not change.
            with seeds.paused(), seeded_process_state(derived_seed(seed, index)):
                return sites.activation(sample, index < early, channel_dim)

        offered: dict[str, Any] = {
            **dict.fromkeys(["classes", "num_classes"], self.classes),
            "input_shape": self.shape,
            **self.settings,
        }
        if sites:
            offered["activation"] = activation
        with seeded_process_state(derived_seed(seed, "import")), seeds.watch():
            target = load(self.reference, afresh=True)
        arguments = {name: offered[name] for name in arguments_of(target) if name in offered}
        dtype = torch.get_default_dtype()
        with (
            reported_as(f"{self.reference} failed"),
            seeded_process_state(seed),
            seeds.watch(inspect.getmodule(target)),
            plain_names(self.reference),
            torch.device(device) if device else nullcontext(),
        ):
            network = target(**arguments)
            changed_dtype = torch.get_default_dtype() != dtype
        if not isinstance(network, nn.Module):
            raise InputError(
                f"{self.reference} gave a {type(network).__name__}, not a torch.nn.Module"
            )
        return Built(network.to(dtype) if changed_dtype else network, next(asked), seeds.found)
