"""Trains a family's parameters at its own `learning_rate`, beside a loop's optimizers."""

from collections.abc import Sequence
from typing import Any

from torch.optim import Adam, Optimizer

OWN_GROUP = "activation_learning_rate"  # marks, in an optimizer, the group that has its own rate


class OwnRate:
    """That rate is an Adam's. Under SGD it would leave the parameters where they start."""

    def __init__(self, saved: Sequence[dict[str, Any]] = ()) -> None:
        self._saved = list(saved)
        self._adams: dict[int, Adam] = {}  # by the id of their first parameter

    def states(self) -> list[dict[str, Any]]:
        return [adam.state_dict() for adam in self._adams.values()]

    def before_step(self, optimizer: Optimizer, unscheduled: float | None) -> None:
        """`unscheduled` is the weights' rate before the loop's schedule."""
        first = optimizer.param_groups[0]
        for group in optimizer.param_groups:
            if OWN_GROUP not in group or not group["params"]:
                continue
            # A schedule that writes one rate into every group would override the family's.
            if unscheduled and group is not first:
                group["lr"] = group[OWN_GROUP] * first["lr"] / unscheduled
            # A GradScaler leaves it to a fused optimizer to skip a step that overflowed.
            if not (isinstance(optimizer, Adam) or getattr(optimizer, "found_inf", False)):
                self._step(group)

    def _step(self, group: dict[str, Any]) -> None:
        if (key := id(group["params"][0])) not in self._adams:
            self._adams[key] = Adam(group["params"])
            if self._saved:
                self._adams[key].load_state_dict(self._saved.pop(0))
        adam = self._adams[key]
        adam.param_groups[0]["lr"] = group["lr"]
        adam.step()
        adam.zero_grad()  # so that the loop's optimizer passes over them
