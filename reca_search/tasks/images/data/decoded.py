"""A whole data set, decoded once into the cache. Every sample and split is cut from this."""

import hashlib
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reca_search import files
from reca_search.cache import Notify, cache_root, digest_of, fill
from reca_search.tasks.images.data.registry import Source

# Raise this when the same files would decode to other pixels, or the table changes.
FORMAT = 3

# Images are ordered by their keyed digest, so this is the seed of every split.
SPLIT_SEED = b"reca-search"

# The part of the source that an image comes from. Of identical images, the lowest is kept.
TRAIN, VALIDATION, TEST = range(3)

Rows = NDArray[np.intp]
Column = NDArray[np.int64]  # a number for each row


class Images(NamedTuple):
    """What every layout of files is read into: labelled images, decoded as they are asked for."""

    classes: Sequence[str]
    shape: tuple[int, int, int]  # height, width, channels
    labels: Column
    parts: Column
    pixels: Generator[bytes, None, None]
    pixel_range: tuple[float, float] | None = None


class Decoded(NamedTuple):
    """A file of raw uint8 images, and a table with a row for each."""

    file: Path
    classes: tuple[str, ...]
    shape: tuple[int, int, int]  # height, width, channels
    grey: bool  # no image has any colour
    labels: Column
    parts: Column
    digests: NDArray[np.uint64]  # of the pixels
    pixel_range: tuple[float, float] | None = None
    source: Source | None = None  # None for a user's own images
    paths: Sequence[str] = ()  # where the images are files
    groups: Column | None = None
    notes: tuple[str, ...] = ()


def decode(key: object, version: str, read: Callable[[], Images], progress: Notify) -> Decoded:
    """The images in the cache under `key`. They are `read` first if their `version` is new."""
    file = cache_root() / "decoded" / digest_of(FORMAT, key) / f"{version}.u8"
    fill(file.parent, version, lambda: _store(read(), file, progress), progress)
    with np.load(file.with_suffix(".npz")) as table:
        return Decoded(
            file,
            tuple(table["classes"].tolist()),
            tuple(table["shape"].tolist()),
            bool(table["grey"]),
            table["labels"],
            table["parts"],
            table["digests"],
            tuple(table["pixel_range"].tolist()) or None,
        )


def _store(images: Images, file: Path, progress: Notify) -> None:
    for outdated in file.parent.iterdir():
        outdated.unlink()
    count, channels = len(images.labels), images.shape[2]
    digests, grey = bytearray(), True
    with files.replacing(file) as scratch, scratch.open("wb") as out, closing(images.pixels):
        for done, pixels in enumerate(images.pixels):
            if done % max(count // 10, 2000) == 0:
                share = f": {done / count:.0%}" if done else ""
                progress(f"Decoding {count:,} images{share}")
            out.write(pixels)
            plain = pixels[::channels]
            colourless = all(pixels[channel::channels] == plain for channel in range(channels))
            grey &= colourless
            # A grey image is the same image whether it was stored with one channel or three.
            content = plain if colourless else pixels
            digests += hashlib.blake2b(content, digest_size=8, key=SPLIT_SEED).digest()
    np.savez(
        file.with_suffix(".npz"),
        classes=images.classes,
        shape=images.shape,
        grey=grey,
        labels=images.labels.astype("<i8"),
        parts=images.parts,
        pixel_range=images.pixel_range or (),
        digests=np.frombuffer(digests, "<u8"),
    )
