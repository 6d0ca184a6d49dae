"""Data sets stored as image files: class folders, and Tiny ImageNet's official layout."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reca_search.cache import Notify, cache_root, digest_of, fill, version_of
from reca_search.errors import InputError
from reca_search.settings import spelling
from reca_search.tasks.images.data import pictures
from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.data.decoded import FORMAT
from reca_search.tasks.images.data.folders import layout
from reca_search.tasks.images.data.folders.groups import find_groups
from reca_search.tasks.images.data.folders.listing import list_folder
from reca_search.tasks.images.data.folders.pixel_range import find_pixel_range
from reca_search.tasks.images.data.folders.pool import map_files
from reca_search.tasks.images.data.raw import TEST, TRAIN, Images, RawDataset
from reca_search.tasks.images.data.registry import SOURCES, Source
from reca_search.tasks.images.data.splits import Column, Rows, distinct_rows, take_per_class

# Where images have more pixels than this, in all and on average, `per_class` decodes only its own.
LARGE_FOLDER_PIXELS = 100_000_000
LARGE_IMAGE_PIXELS = 200 * 200


@dataclass(frozen=True)
class _Folder:
    """A folder's labelled image files, none of which has been read."""

    place: str
    version: str
    classes: tuple[str, ...]
    images: list[layout.ImageFile]
    labels: Column
    parts: Column
    notes: tuple[str, ...]
    tiny_imagenet: bool

    def decode(self, rows: Rows, size: pictures.Size, scale: pictures.Range | None) -> Images:
        read = partial(pictures.read, size=size, pixel_range=scale)
        pixels = map_files(read, [self.images[row].path for row in rows])
        labels, parts = self.labels[rows].tolist(), self.parts[rows].tolist()
        return Images(self.classes, (*size, 3), labels, parts, pixels, scale)

    def survey(self, function: Callable[[str], Any], progress: Notify) -> NDArray[Any]:
        """`function` of each file, kept in the cache."""
        file = cache_root() / "surveyed" / digest_of(self.place, function.__name__) / "values.npy"
        results = map_files(function, [image.path for image in self.images])
        fill(
            file.parent, f"{FORMAT} {self.version}", lambda: np.save(file, list(results)), progress
        )
        return np.load(file)

    def published(self, source: Source) -> RawDataset:
        def read(side: int | None) -> Images:
            side = side or source.side
            return self.decode(np.arange(len(self.images)), (side, side), None)

        return RawDataset(self.place, self.version, read, source, self.notes)


def read_published_folder(path: Path, source: Source) -> RawDataset:
    """A named data set that lies under `path` as image files."""
    return _list_images(path).published(source)


def read_own_folder(config: DataConfig, progress: Notify, may_sample: bool) -> RawDataset:
    """A user's images. If they are large and `may_sample`, only those that `per_class` takes."""
    if not Path(config.dataset).is_dir():
        raise InputError(f"there is no folder {config.dataset}")
    folder = _list_images(Path(config.dataset))
    if folder.tiny_imagenet:
        return folder.published(SOURCES["tiny_imagenet"])
    groups = find_groups(folder.images, config)
    # Every header is read, so that a bad file is named at once.
    headers = [pictures.Header(*h) for h in folder.survey(pictures.read_header, progress).tolist()]
    rows, notes = np.arange(len(headers)), folder.notes
    if config.per_class and may_sample and _is_large(headers):
        # In the order of the files' digests, and not their pixels'.
        digests, paths = folder.survey(_digest_of_file, progress), [i.path for i in folder.images]
        distinct, left_out = distinct_rows(digests, folder.labels, folder.parts, paths)
        taken = take_per_class(distinct, config.per_class, folder.labels, folder.parts, groups)
        if len(taken) < len(distinct):
            rows, notes = np.sort(taken), (*notes, *left_out)
    sampled = len(rows) < len(headers)

    def read(side: int | None) -> Images:
        training = [headers[row] for row in np.flatnonzero(folder.parts != TEST)]
        deep = [row for row in rows if headers[row].white and folder.parts[row] == TRAIN]
        scale = find_pixel_range({folder.images[row].path: headers[row].white for row in deep})
        return folder.decode(rows, (side, side) if side else _usual_size(training), scale)

    return RawDataset(
        f"{folder.place} {config.per_class} {config.groups}" if sampled else folder.place,
        folder.version,
        read,
        source=None,
        notes=notes,
        paths=[folder.images[row].path for row in rows],
        groups=None if groups is None else groups[rows],
    )


def _list_images(path: Path) -> _Folder:
    place, notes = str(path.resolve()), list[str]()
    try:
        listing = list_folder(place)
        root = layout.unwrapped(listing)
        annotations = Path(root.path, layout.ANNOTATIONS)
        if tiny_imagenet := annotations.is_file():
            images, read_too = layout.label_tiny_imagenet(root), [str(annotations)]
        else:
            if others := [path for folder in listing.walk() for path in folder.others]:
                notes += [
                    f"Left out files that are not images: {len(others):,}, such as {others[0]}"
                ]
            images, read_too = layout.label_images(root, notes), []
        version = version_of([image.path for image in images] + read_too)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}") from None
    classes = tuple(sorted({image.label for image in images if image.part == TRAIN}))
    if len(classes) < 2:
        cause = f"{path} holds fewer than two classes of images; {layout.EXPECTED}"
        raise InputError(". ".join([cause, *(n for n in notes[:3] if n.startswith("Left out"))]))
    labels, parts = np.array(_labels(images, classes)), np.array([i.part for i in images])
    return _Folder(place, version, classes, images, labels, parts, tuple(notes), tiny_imagenet)


def _labels(images: Sequence[layout.ImageFile], classes: tuple[str, ...]) -> list[int]:
    """Each image's place in `classes`. The `Cat` of test/ is the `cat` of train/."""
    exact = {name: index for index, name in enumerate(classes)}
    spelled = {spelling(name): index for name, index in exact.items()}
    for image in images:
        if image.label not in exact:
            if spelling(image.label) not in spelled:
                raise InputError(
                    f"{image.path} is of the class {image.label!r}, which has no training images"
                )
            exact[image.label] = spelled[spelling(image.label)]
    return [exact[image.label] for image in images]


def _is_large(headers: Sequence[pictures.Header]) -> bool:
    pixels = sum(header.pixels for header in headers)
    return pixels > max(LARGE_FOLDER_PIXELS, LARGE_IMAGE_PIXELS * len(headers))


def _digest_of_file(path: str) -> int:
    with Path(path).open("rb") as file:
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:7])


def _usual_size(headers: Sequence[pictures.Header]) -> pictures.Size:
    sizes = [(header.height, header.width) for header in headers]
    usual, count = Counter(sizes).most_common(1)[0]
    if 2 * count > len(sizes) and max(usual) <= pictures.DEFAULT_SIDE:
        return usual
    side = min(median_low(map(min, sizes)), pictures.DEFAULT_SIDE)
    return side, side
