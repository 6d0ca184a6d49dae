"""Finds a tensor's channel axis from the operations that made the tensor.

A layer numbers its output's channels. Every later tensor has a shadow of the same shape that holds
each element's channel number, and that is reshaped and permuted with it. The channel axis is the
one along which the numbers differ. Operations go by ATen's names, so `linear`, `einsum` and `@`
all arrive as matrix products.
"""

import re

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from reca_search.models.swap.operations import Operation

_CHANNELS_FIRST = re.compile(r".*(convolution|batch_norm|group_norm|deform_conv).*")
_CHANNELS_LAST = re.compile(r"embedding.*|.*rnn.*|trilinear")
_REARRANGING = re.compile(
    r"(unsafe_)?(view|split|split_with_sizes)|permute|t|transpose|(un)?squeeze|expand|unfold"
    r"|slice|select|unbind|index|stack"
)
_REDUCING = re.compile(r"mean|sum|a?max|a?min|median|prod|std|var|logsumexp")


class ChannelAxes:
    """The channel axis of each tensor of one run."""

    def __init__(self) -> None:
        self._shadows = WeakIdKeyDictionary()

    def has_history(self, x: Tensor) -> bool:
        """Whether `x` comes from a layer."""
        return x in self._shadows

    def axis_of(self, x: Tensor) -> int | None:
        """-1 for the last axis, else counted from the batch axis; None if it is unknown."""
        axis = _axis(self._shadows[x]) if x in self._shadows else None
        if axis is None:
            return -1 if x.dim() <= 2 else None
        return -1 if axis == -1 else (axis + x.dim() or None)

    def follow(self, operation: Operation) -> None:
        """Give the operation's outputs their shadows."""
        if operation.outputs and operation.outputs[0].numel():
            shadows = self._shadows_after(operation)
            for y in operation.outputs:
                self._shadows.pop(y, None)  # it may have been overwritten
            for y, shadow in zip(operation.outputs, shadows, strict=False):
                if shadow is not None and y.numel():
                    self._shadows[y] = shadow.expand(y.shape)

    def _shadows_after(self, operation: Operation) -> list[Tensor | None]:
        name, y = operation.name, operation.outputs[0]
        known = [self._shadows[x] for x in operation.inputs if x in self._shadows]
        if _CHANNELS_FIRST.fullmatch(name):
            return [_numbered(y, 1)]
        if _CHANNELS_LAST.fullmatch(name):
            return [_numbered(each, -1) for each in operation.outputs if each.dim()]
        if operation.is_matrix_product:
            return [self._after_product(operation)]
        if not known:
            return [_numbered(y, -1)] if name.endswith(("layer_norm", "rms_norm")) else []
        if operation.is_elementwise:
            # A one-channel mask has no say. Operands that disagree leave the axis unknown.
            varied = [each for each in known if _compact(each).numel() > 1] or known
            return varied[:1] if len({_axis(each) for each in varied}) == 1 else []
        if _REARRANGING.fullmatch(name) and y.dtype == operation.inputs[0].dtype:
            first, *rest = operation.args
            rest = tree_map_only(Tensor, Tensor.cpu, rest)
            moved = operation.function(tree_map_only(Tensor, self._dense, first), *rest)
            return [_compact(each) for each in ([moved] if isinstance(moved, Tensor) else moved)]
        if _REDUCING.fullmatch(name) and 0 < y.dim() < known[0].dim():
            return [_compact(_compact(known[0]).amax(operation.args[1]))]
        # Pooling, padding, concatenation and the like leave the axes where they are.
        for shadow in known:
            if shadow.shape == y.shape:
                return [shadow]
            if shadow.dim() == y.dim() and (axis := _axis(shadow)) is not None:
                return [_numbered(y, axis)]
        return []

    def _after_product(self, operation: Operation) -> Tensor | None:
        """Weights make new channels. Else those that were not summed over remain."""
        y = operation.outputs[0]
        *_, left_is_weight, right_is_weight = operation.are_weights
        if right_is_weight or left_is_weight:
            return _numbered(y, -1 if right_is_weight else -2)
        left, right = (self._shadows.get(x) for x in operation.inputs[-2:])
        for shadow, summed in ((right, -2), (left, -1)):
            if shadow is not None and _compact(shadow).shape[summed] == 1:
                return _compact(shadow)
        if left is None or right is None:
            return _numbered(y, -1 if right is None else -2)
        return None

    def _dense(self, x: Tensor) -> Tensor:
        if x not in self._shadows:
            return torch.zeros(x.shape, dtype=torch.int32, device="cpu")
        shadow: Tensor = self._shadows[x]
        return shadow.clone(memory_format=torch.contiguous_format)


def _numbered(y: Tensor, axis: int) -> Tensor:
    shape = [1] * y.dim()
    shape[axis] = y.shape[axis]
    return torch.arange(y.shape[axis], dtype=torch.int32, device="cpu").view(shape)


def _compact(shadow: Tensor) -> Tensor:
    """The shadow cut to length 1 on each axis along which it is constant."""
    for axis, size in enumerate(shadow.shape):
        if size > 1:
            first = shadow.narrow(axis, 0, 1)
            if not shadow.stride(axis) or shadow.equal(first.expand_as(shadow)):
                shadow = first
    return shadow.clone()


def _axis(shadow: Tensor) -> int | None:
    """The last axis on which no channel comes twice, counted from the end."""
    compact = _compact(shadow)
    if compact.numel() == 1:
        return next((axis for axis in range(1 - shadow.dim(), 0) if shadow.shape[axis] == 1), None)
    for axis in range(-1, -1 - compact.dim(), -1):
        line = compact.movedim(axis, -1).reshape(-1, compact.shape[axis])[0]
        if 1 < len(line) == len(line.unique()):
            return axis
    return None
