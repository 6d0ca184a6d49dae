"""What every layout of files is read into."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from reca_search.tasks.images.data.registry import Source


@dataclass(frozen=True)
class Images:
    """Labelled images of one shape, decoded as they are asked for."""

    classes: tuple[str, ...]
    shape: tuple[int, int, int]  # height, width, channels
    labels: Sequence[int]
    in_test: Sequence[bool]
    pixels: Generator[bytes, None, None]


@dataclass(frozen=True)
class Origin:
    """A data set as it lies on the disk, found but not yet read."""

    place: str
    version: str  # changes whenever its files do
    read: Callable[[int | None], Images]  # at an `image_size`
    source: Source | None  # None for a user's own images
    notes: tuple[str, ...] = ()
