"""A text's three parts, and batches of sequences from them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from reca_search.tasks.task import Batch, Part

# Of a longer validation or test part, evenly spaced sequences with this many bytes are scored.
SCORED_BYTES = 2**18
# A map's pages count as the process's memory until it is closed, and the system maps up to 2 MB
# around each byte that is read. So each map serves only this many sequences.
_SEQUENCES_PER_MAP = 8


def spans(size: int) -> dict[Part, list[range]]:
    """Validation is a text's last tenth, and the test part the twentieth before it."""
    test, validation = size * 17 // 20, size * 9 // 10
    return {
        "train": [range(test)],
        "test": [range(test, validation)],
        "validation": [range(validation, size)],
        "full": [range(test), range(validation, size)],
    }


class Sequences:
    """One part of a text. Inputs are `context` bytes, and targets the byte after each."""

    def __init__(self, file: Path, part: Part, context: int, device: str) -> None:
        self._file, self._context, self._device = file, context, device
        # Where a sequence may start, so that its last target still lies in its own span.
        self._starts = [span[:-context] for span in spans(file.stat().st_size)[part]]
        self._count = sum(len(starts[::context]) for starts in self._starts)
        scored = part in ("validation", "test")
        self._length = min(self._count, SCORED_BYTES // context) if scored else self._count

    def __len__(self) -> int:
        return self._length

    def steps(self, batch_size: int) -> int:
        return -(-len(self) // batch_size)

    def training(self, batch_size: int, seed: int, epoch: int, augment: bool) -> Iterator[Batch]:
        """Sequences that start anywhere, at random, with about as many bytes as the part has."""
        random, places = np.random.default_rng([seed % 2**64, epoch]), sum(map(len, self._starts))
        for _ in range(self.steps(batch_size)):
            yield self._read(random.integers(places, size=batch_size), stride=1)

    def evaluation(self, batch_size: int) -> Iterator[Batch]:
        for first in range(0, len(self), batch_size):
            numbers = np.arange(first, min(first + batch_size, len(self)))
            yield self._read(numbers * self._count // len(self), stride=self._context)

    def _read(self, numbers: NDArray[np.int64], stride: int) -> Batch:
        """The sequences with these numbers, among those that start every `stride` bytes."""
        first, last = self._starts[0][::stride], self._starts[-1][::stride]
        starts = np.where(
            numbers < len(first),
            first.start + numbers * stride,
            last.start + (numbers - len(first)) * stride,
        )
        places = starts[:, None] + np.arange(self._context + 1)
        rows = [
            np.memmap(self._file, np.uint8, mode="r")[places[row : row + _SEQUENCES_PER_MAP]]
            for row in range(0, len(places), _SEQUENCES_PER_MAP)
        ]
        tokens = torch.from_numpy(np.concatenate(rows)).to(self._device, non_blocking=True).long()
        return tokens[:, :-1], tokens[:, 1:]
