"""A data set before it is decoded and split, which is what every layout of files is read into."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reca_search.tasks.images.data.registry import Source

# The part of the source that an image comes from. Of identical images, the lowest is kept.
TRAIN, VALIDATION, TEST = range(3)


@dataclass(frozen=True)
class Images:
    """Labelled images of one shape, decoded as they are asked for."""

    classes: tuple[str, ...]
    shape: tuple[int, int, int]  # height, width, channels
    labels: Sequence[int]
    parts: Sequence[int]
    pixels: Generator[bytes, None, None]
    pixel_range: tuple[float, float] | None = None


@dataclass(frozen=True)
class RawDataset:
    """A data set as it lies on the disk, found but not yet read."""

    place: str
    version: str  # changes whenever its files do
    read: Callable[[int | None], Images]  # at an `image_size`
    source: Source | None  # None for a user's own images
    notes: tuple[str, ...] = ()
    paths: Sequence[str] = ()  # of a user's images
    groups: NDArray[np.int64] | None = None  # a number for each image's group
