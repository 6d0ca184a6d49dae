"""What every layout of files is read into."""

import hashlib
import os
from collections.abc import Callable, Generator, Iterable, Sequence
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


def version_of(paths: Iterable[str | os.PathLike[str]]) -> str:
    """A mark of the files' state, without reading them.

    The change time is in it because copying tools restore the modification time.
    """
    mark = hashlib.sha256()
    for path in paths:
        stat = os.stat(path)  # noqa: PTH116  (a Path for each of 100,000 images triples the time)
        mark.update(os.fsencode(f"{path} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}\0"))
    return mark.hexdigest()[:16]
