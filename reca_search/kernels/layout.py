"""Tensors and parameters as the flat arrays and tables that the kernels read."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reca_search.kernels.elementwise import BLOCK, ENTRIES
from reca_search.kernels.launch import parts_for
from reca_search.kernels.vectors import LANES

Array = NDArray[np.float32]


def flat_image(images: Tensor) -> Array:
    """A batch's memory in channels-last order, copied only if it is in another."""
    return images.detach().permute(0, 2, 3, 1).contiguous().numpy().reshape(-1)


def empty_image(count: int, channels: int, size: Sequence[int]) -> Tensor:
    """A new channels-last batch."""
    shape, last = (count, channels, *size), torch.channels_last
    return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=last)


class Rows:
    """Rows of lanes for values that repeat with a `period`: whole periods and whole vectors."""

    def __init__(self, period: int, parts: int) -> None:
        unit = math.lcm(period, LANES)
        self.lanes = unit * max(1, BLOCK // unit)
        self.parts = parts

    def table(self, entries: Mapping[int, Array | float]) -> Array:
        """A kernel's table. Each entry is repeated along the row."""
        table = _aligned(self.lanes * ENTRIES)
        row = np.empty(self.lanes, np.float32)
        for entry, values in entries.items():
            row.reshape(-1, *np.shape(values))[:] = values
            table.reshape(-1, ENTRIES, LANES)[:, entry] = row.reshape(-1, LANES)
        return table

    def sums(self) -> Array:
        """Zeros for a kernel to add to."""
        sums = _aligned(self.parts * self.lanes * ENTRIES)
        sums.fill(0)
        return sums

    def total(self, sums: Array, entry: int, period: int) -> Array:
        """One entry of `sums`, added up over the threads and the repeats of a period."""
        return sums.reshape(-1, ENTRIES, LANES)[:, entry].reshape(-1, period).sum(0)


def _aligned(size: int) -> Array:
    # Unlike NumPy's, torch's memory starts on a cache line, so no vector straddles two.
    return torch.empty(size, dtype=torch.float32, device="cpu").numpy()


class Layout:
    """A tensor's axes in memory order, and how parameters of one shape repeat along it."""

    def __init__(self, x: Tensor, parameter_shape: Sequence[int], channels_last: bool) -> None:
        axes = range(x.dim())
        if channels_last:
            self._order = [0, *axes[2:], 1]
        else:
            self._order = sorted(axes, key=x.stride, reverse=True)
        self._inverse = sorted(axes, key=self._order.__getitem__)
        self._shape = parameter_shape
        self._aligned = [1] * (x.dim() - len(parameter_shape)) + [*parameter_shape]
        varies = [self._aligned[axis] > 1 or (channels_last and axis == 1) for axis in self._order]
        self._outer = varies.index(True) if any(varies) else x.dim()
        self._period = [x.shape[axis] for axis in self._order[self._outer :]]
        self.size = x.numel()
        self.rows = Rows(math.prod(self._period), parts_for(self.size))

    def flat(self, tensor: Tensor | None) -> Array:
        """The tensor's memory, copied only if it is in another order or ends inside a vector."""
        if tensor is None:
            return np.empty(0, np.float32)
        values = tensor.detach().permute(self._order).contiguous().numpy().reshape(-1)
        return np.pad(values, (0, self._padding(values.size))) if self.size % LANES else values

    def empty(self, shape: Sequence[int]) -> tuple[Tensor, Array]:
        """A new tensor in this order, and its memory as `flat` would give it."""
        size = math.prod(shape)
        memory = torch.empty(size + self._padding(size), dtype=torch.float32, device="cpu")
        ordered = memory[:size].view([shape[axis] for axis in self._order])
        # Detached, because autograd forbids changing in place a view made inside a Function.
        return ordered.permute(self._inverse).detach(), memory.numpy()

    def _padding(self, size: int) -> int:
        """The zeros that complete the last vector; twice as many for a two-way output."""
        return -self.size % LANES * (size // self.size)

    def spread(self, parameter: Tensor, floor: float) -> Array:
        """One period of a parameter, as a table's entry."""
        values = parameter.detach().numpy().reshape(self._aligned).transpose(self._order)
        return np.broadcast_to(np.maximum(values[(0,) * self._outer], floor), self._period)

    def gather(self, sums: Array, entry: int) -> Tensor:
        """The gradient of a parameter that was `spread` as this entry."""
        total = torch.from_numpy(self.rows.total(sums, entry, math.prod(self._period)))
        ordered = [self._aligned[axis] for axis in self._order]
        total = total.view([1] * self._outer + self._period).sum_to_size(ordered)
        return total.permute(self._inverse).reshape(self._shape)
