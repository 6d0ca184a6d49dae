"""Copies any model that trains, also one that `deepcopy` cannot copy."""

import gc
from collections.abc import Callable
from copy import deepcopy
from types import CellType, FunctionType
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from reca_search.user_code.tracebacks import reported_as


def copy_model(model: nn.Module) -> nn.Module:
    """A copy with its own modules and tensors. Locks, open files and the like are shared."""
    memo: dict[int, Any] = {id(each): each for each in _uncopyable(model)}
    cells = _copy_closures(model, memo)
    with reported_as("the model cannot be copied"), _CopyingTensors():
        copy = deepcopy(model, memo)
    for cell in cells:
        cell.cell_contents = memo.get(id(cell.cell_contents), cell.cell_contents)
    for name, old in model.named_modules():
        if isinstance(old, nn.TransformerDecoderLayer) and "activation" not in vars(old):
            # Its __setstate__ hides an activation module behind F.relu.
            vars(copy.get_submodule(name)).pop("activation", None)
    return copy


class _CopyingTensors(TorchFunctionMode):
    """torch refuses to copy a lazy layer's buffers, and computed tensors such as weight_norm's."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__deepcopy__:
            tensor = args[0]
            if isinstance(tensor, nn.UninitializedBuffer):
                return type(args[0])(device=tensor.device, dtype=tensor.dtype)
            if not tensor.is_leaf:
                return tensor.detach().clone()
        return func(*args, **(kwargs or {}))


def _uncopyable(model: nn.Module) -> list[object]:
    found = []
    seen: set[int] = set()
    waiting: list[object] = [model]
    while waiting:
        value = waiting.pop()
        if id(value) in seen or isinstance(value, Tensor | type | FunctionType):
            continue
        seen.add(id(value))
        try:
            if not isinstance(value, nn.Module) and not hasattr(type(value), "__deepcopy__"):
                value.__reduce_ex__(4)  # how deepcopy takes an object apart
        except Exception:
            found.append(value)
        else:
            waiting += gc.get_referents(value)
    return found


def _copy_closures(model: nn.Module, memo: dict[int, Any]) -> list[CellType]:
    """`self.f = lambda x: self.layer(x)` must call the copy's layer. Returns the cells to fill."""
    cells: list[CellType] = []
    for module in model.modules():
        for old in vars(module).values():
            if not isinstance(old, FunctionType) or id(old) in memo or not old.__closure__:
                continue
            held = [gc.get_referents(cell) for cell in old.__closure__]  # none, if a cell is empty
            if any(isinstance(each, nn.Module) for contents in held for each in contents):
                closure = tuple(CellType(*contents) for contents in held)
                new = FunctionType(old.__code__, old.__globals__, None, old.__defaults__, closure)
                new.__kwdefaults__ = old.__kwdefaults__
                memo[id(old)] = new
                cells += [cell for cell, contents in zip(closure, held, strict=True) if contents]
    return cells
