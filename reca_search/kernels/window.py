"""Which pixels each tap of a convolution's filter joins."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

Pair = tuple[int, ...]  # along the height and the width
Region = tuple[slice, slice]


@dataclass(frozen=True)
class Window:
    """A filter of size `kernel` that slides over an image of size `image`."""

    image: Pair
    kernel: Pair
    stride: Pair
    padding: Pair

    @property
    def output(self) -> Pair:
        """The size of the result."""
        return tuple((n + 2 * pad - k) // step + 1 for n, k, step, pad in self._axes())

    def taps(self) -> Iterator[tuple[tuple[int, int], Region, Region]]:
        """Each tap that meets more than padding, with the pixels that it reads and writes."""
        along = [_taps_along(*axis) for axis in self._axes()]
        for down, across in itertools.product(*along):
            yield (down[0], across[0]), (down[1], across[1]), (down[2], across[2])

    def _axes(self) -> Iterator[tuple[int, int, int, int]]:
        return zip(self.image, self.kernel, self.stride, self.padding, strict=True)


def _taps_along(size: int, kernel: int, step: int, pad: int) -> Iterator[tuple[int, slice, slice]]:
    for tap in range(kernel):
        # Output o reads the input at o · step + tap − pad.
        first = max(0, -((tap - pad) // step))
        last = min(size + 2 * pad - kernel, size - 1 + pad - tap) // step
        if first <= last:
            read = slice(first * step + tap - pad, last * step + tap - pad + 1, step)
            yield tap, read, slice(first, last + 1)
