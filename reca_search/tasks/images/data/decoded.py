"""A whole data set, decoded once into the cache. Every sample and split is cut from this."""

import hashlib
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reca_search import files
from reca_search.cache import Notify, cache_root, digest_of, fill
from reca_search.tasks.images.data.raw import Images, RawDataset

# Raise this when the same files would decode to other pixels, or the table changes.
FORMAT = 3

# Images are ordered by their keyed digest, so this is the seed of every split.
SPLIT_SEED = b"reca-search"


@dataclass(frozen=True)
class Decoded:
    """A file of raw uint8 images, and a table with a row for each."""

    file: Path
    classes: tuple[str, ...]
    shape: tuple[int, int, int]  # height, width, channels
    grey: bool  # no image has any colour
    labels: NDArray[np.int64]
    parts: NDArray[np.int64]  # TRAIN, VALIDATION or TEST
    digests: NDArray[np.uint64]  # of the pixels
    pixel_range: tuple[float, float] | None = None


def decode(raw: RawDataset, size: int | None, progress: Notify) -> Decoded:
    """The images from the cache, which is filled first if the files are new or changed."""
    folder = cache_root() / "decoded" / digest_of(FORMAT, raw.place, size)
    file = folder / f"{raw.version}.u8"

    def write() -> None:
        for outdated in folder.iterdir():
            outdated.unlink()
        _store(raw.read(size), file, progress)

    fill(folder, raw.version, write, progress)
    return _load(file)


def _store(images: Images, file: Path, progress: Notify) -> None:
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
    with files.replacing(file.with_suffix(".npz")) as scratch, scratch.open("wb") as out:
        np.savez(
            out,
            classes=images.classes,
            shape=images.shape,
            grey=grey,
            labels=np.array(images.labels, "<i8"),
            parts=np.array(images.parts, "<i8"),
            pixel_range=images.pixel_range or (),
            digests=np.frombuffer(digests, "<u8"),
        )


def _load(file: Path) -> Decoded:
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
