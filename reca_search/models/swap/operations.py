"""Reports each ATen operation of a run, and which of its inputs are the model's weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

_ALSO_ELEMENTWISE = ("to_copy", "detach", "zeros_like")


@dataclass(frozen=True)
class Operation:
    """One call of an ATen function. `inputs` and `outputs` are its dense tensors."""

    function: Any
    name: str  # without the overload, and the same in place
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Tensor]
    outputs: list[Tensor]
    are_weights: list[bool]  # for each input

    @property
    def is_elementwise(self) -> bool:
        return torch.Tag.pointwise in self.function.tags or self.name in _ALSO_ELEMENTWISE

    @property
    def is_matrix_product(self) -> bool:
        return self.name in ("mm", "addmm", "bmm", "baddbmm") and len(self.inputs) > 1

    @property
    def is_layer(self) -> bool:
        return self.is_matrix_product or self.name == "convolution"

    @property
    def summarises(self) -> bool:
        """As a mean or a pooling does, with the padding before it."""
        fewer = sum(map(Tensor.numel, self.outputs[:1])) < sum(map(Tensor.numel, self.inputs[:1]))
        return (fewer and not self.is_layer) or "pad" in self.name or "pool" in self.name


class OperationWatcher(TorchDispatchMode):
    """Within the block, `report` is called after each operation."""

    supports_higher_order_operators = True

    def __init__(self, report: Callable[[Operation], None]) -> None:
        super().__init__()
        self._report = report
        self._weights = WeakIdKeyDictionary()

    def is_weight(self, x: Tensor) -> bool:
        """Whether `x` is a parameter, or was computed from parameters alone and not by a layer."""
        return isinstance(x, nn.Parameter) or self._weights.get(x, False)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.is_inference_mode_enabled() and isinstance(func, torch._ops.OpOverload):
            # Only in this mode do `linear` and the like arrive without being broken down.
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        result = func(*args, **kwargs)
        if isinstance(func, torch._ops.OpOverload):
            with torch._C.DisableTorchFunction():
                inputs, name = _dense_tensors(args), func.overloadpacket.__name__.strip("_")
                weights = [self.is_weight(x) for x in inputs]
                outputs = _dense_tensors(result)
                operation = Operation(func, name, args, kwargs, inputs, outputs, weights)
                for y in outputs:
                    self._weights[y] = bool(weights) and all(weights) and not operation.is_layer
                self._report(operation)
        return result


def _dense_tensors(values: Any) -> list[Tensor]:
    tensors = [each for each in tree_leaves(values) if isinstance(each, Tensor)]
    return [each for each in tensors if each.layout == torch.strided and not each.is_nested]
