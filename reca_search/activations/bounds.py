"""Lower bounds on parameters that hold under any stock optimizer.

After each optimizer step, the parameters that it moved are projected back onto their bounds. Unlike
a softplus, this lets a parameter be exactly zero; unlike a clamp in the forward pass, which has no
gradient beyond the bound, it lets the parameter leave again.
"""

from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

_bounded: WeakSet[Any] = WeakSet()


def enforce(module: nn.Module) -> None:
    """Keep the parameters named in `module.bounds` at or above them, while the module lives."""
    _bounded.add(module)


def at_least(parameter: Tensor, bound: float) -> Tensor:
    """The parameter clamped, with its gradient kept: for updates that no optimizer makes."""
    fixed = parameter.detach()
    return fixed.clamp_min(bound) + (parameter - fixed)


@torch.no_grad()
def _project(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    if not _bounded:
        return
    # Another optimizer's parameters may be saved for a backward pass, and must not be touched.
    moved = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    bounded = {
        parameter: bound
        for module in list(_bounded)
        for name, bound in module.bounds.items()
        if id(parameter := getattr(module, name)) in moved
    }
    if bounded:
        torch._foreach_clamp_min_([*bounded], [*bounded.values()])


register_optimizer_step_post_hook(_project)
