"""`run`: what a user's loop is given, which notes what the loop takes from it."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from reca_search.activations.factory import activations_in, make_activation
from reca_search.activations.registry import ORIGINAL
from reca_search.errors import InputError
from reca_search.models.swap.replace import replace_activations
from reca_search.training.loop import state
from reca_search.training.loop.own_rate import OWN_GROUP
from reca_search.training.records import RunConfig
from reca_search.user_code.process_state import preserved_process_state


class LoopRun:
    """One run of a user's loop. docs/own-loop.md describes each member."""

    def __init__(
        self,
        config: RunConfig,
        device: torch.device,
        settings: Mapping[str, str],
        saved: state.Saved | None,
    ) -> None:
        self._config, self._settings, self._saved = config, settings, saved
        self.device, self.epochs = device, config.recipe.epochs
        self.used: set[str] = set()
        self.models: list[nn.Module] = []  # that the loop has shown us
        self.taken: list[nn.Module] = []  # the activations that it was given
        self.called: dict[nn.Module, None] = {}  # those, or their copies, that it has called
        self.stateful: Sequence[Any] = ()  # what a checkpoint holds

    def _give(self, name: str, value: Any) -> Any:
        self.used.add(name)
        return value

    @property
    def seed(self) -> int:
        return int(self._give("seed", self._config.seed))

    @property
    def final(self) -> bool:
        """Whether to score on test data."""
        return bool(self._give("final", self._config.final))

    @property
    def learning_rate(self) -> float:
        return float(self._give("learning_rate", self._config.recipe.learning_rate))

    @property
    def batch_size(self) -> int:
        return int(self._give("batch_size", self._config.recipe.batch_size))

    @property
    def weight_decay(self) -> float:
        return float(self._give("weight_decay", self._config.recipe.weight_decay))

    @property
    def activations(self) -> list[nn.Module]:
        """Those that it took, unless it calls copies of them."""
        return self.taken if self.called.keys() <= {*self.taken} else [*self.called]

    def swap(self, model: nn.Module, example: Any) -> nn.Module:
        """A copy of `model` with this run's activation. `example` is a batch for it."""
        activation = self._config.activation
        self.used |= {"swap", "activation"}
        if activation.family != ORIGINAL:
            # What the loop draws next must not depend on the activation, or seeds would not pair.
            called = dict(self.called)
            with preserved_process_state():
                model = replace_activations(model, activation, example, self._config.model.swap)
            self.called = called  # without the copies that swapping tried out
            self.taken += activations_in(model, activation.family).values()
        self.models.append(model)
        return model

    def activation(self, shape: int | Sequence[int] = (), channel_dim: int = 1) -> nn.Module:
        """A new module for a site whose samples have `shape`, or so many channels."""
        config = self._config.activation
        sample = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        if config.placement != "all":
            raise InputError("`placement` needs to know every site, so it needs run.swap")
        if config.matches_width:
            raise InputError(
                f"{config.family} has several outputs for each channel, and your network cannot be "
                "narrowed to match. Set `width: full`, and multiply the next layer's inputs by the "
                "module's `expansion`"
            )
        if not sample and "granularity" in self._settings:
            raise InputError("the granularity is searched, so give run.activation the site's shape")
        with preserved_process_state():
            self.taken.append(make_activation(config, sample, channel_dim))
        return self._give("activation", self.taken[-1])

    def parameter_groups(self, model: nn.Module) -> list[dict[str, Any]]:
        """For an optimizer: the weights, and the activations' parameters with no weight decay."""
        if model not in self.models:
            self.models.append(model)
        modules = activations_in(model, self._config.activation.family).values()
        own = dict.fromkeys(p for module in modules for p in module.parameters())
        weights: dict[str, Any] = {"params": [p for p in model.parameters() if p not in own]}
        if "weight_decay" in self._settings:
            weights["weight_decay"] = self.weight_decay
        others: dict[str, Any] = {"params": [*own], "weight_decay": 0.0}
        if rate := self._config.activation.learning_rate:
            others |= {"lr": rate, OWN_GROUP: rate}
        return self._give("parameter_groups", [weights, others])

    def penalty(self) -> Tensor:
        """The family's l2 · Σθ², to add to the loss."""
        trained = [p for each in self.activations for p in each.parameters() if p.requires_grad]
        squares = torch.cat([p.flatten() for p in trained] or [torch.zeros(1)]).square().sum()
        return self._give("penalty", self._config.activation.l2 * squares)

    def resume(self, *stateful: Any) -> int:
        """Have these checkpointed, restore them if the run goes on, and give the epochs done."""
        self.stateful = stateful
        state.collect(stateful)  # so that what cannot be saved is refused now
        if self._saved is None:
            return 0
        state.restore(stateful, self._saved)
        return len(self._saved["history"])
