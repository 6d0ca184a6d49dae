"""Data sets stored as image files: class folders, and Tiny ImageNet's official layout."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reca_search.cache import Notify, cache_root, digest_of, fill
from reca_search.tasks.images.data import pictures
from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.data.decoded import FORMAT, TEST, TRAIN, Decoded, Images, decode
from reca_search.tasks.images.data.folders.groups import find_groups
from reca_search.tasks.images.data.folders.layout import Folder, label_folder
from reca_search.tasks.images.data.folders.pixel_range import find_pixel_range
from reca_search.tasks.images.data.folders.pool import map_files
from reca_search.tasks.images.data.registry import SOURCES, Source
from reca_search.tasks.images.data.splits import distinct_rows, take_per_class

# Where images have more pixels than this, in all and on average, `per_class` decodes only its own.
LARGE_FOLDER_PIXELS = 100_000_000
LARGE_IMAGE_PIXELS = 200 * 200


def decode_published_folder(
    folder: Folder, source: Source, image_size: int | None, progress: Notify
) -> Decoded:
    """A named data set that lies as image files."""
    side, paths = image_size or source.side, [image.path for image in folder.images]
    pixels = map_files(partial(pictures.read, size=(side, side)), paths)
    images = Images(folder.classes, (side, side, 3), folder.labels, folder.parts, pixels)
    table = decode((source.name, folder.place, side), folder.version, lambda: images, progress)
    return table._replace(source=source, notes=folder.notes)


def decode_own_folder(config: DataConfig, progress: Notify, may_sample: bool) -> Decoded:
    """A user's images. If they are large and `may_sample`, only those that `per_class` takes."""
    folder, side = label_folder(Path(config.dataset)), config.image_size
    if folder.tiny_imagenet:
        return decode_published_folder(folder, SOURCES["tiny_imagenet"], side, progress)
    labels, parts, paths = folder.labels, folder.parts, [image.path for image in folder.images]
    groups = find_groups(folder.images, config)
    wanted = config.preprocessing.side if config.preprocessing and not side else None

    def survey(function: Callable[[str], Any]) -> NDArray[Any]:
        """`function` of each file, kept in the cache."""
        name = digest_of(FORMAT, folder.place, function.__name__)
        file, results = cache_root() / "surveyed" / name / "values.npy", map_files(function, paths)
        fill(file.parent, folder.version, lambda: np.save(file, list(results)), progress)
        return np.load(file)

    # Every header is read, so that a bad file is named at once.
    headers = [pictures.Header(*header) for header in survey(pictures.read_header).tolist()]
    rows, notes, sample = np.arange(len(paths)), folder.notes, None
    if config.per_class and may_sample and _is_large(headers):
        # In the order of the files' digests, and not their pixels'.
        distinct, left_out = distinct_rows(survey(_digest_of_file), labels, parts, paths)
        taken = take_per_class(distinct, config.per_class, labels, parts, groups)
        if len(taken) < len(distinct):
            rows, notes = np.sort(taken), (*notes, *left_out)
            sample = config.per_class, config.groups
    chosen = [paths[row] for row in rows]

    def read() -> Images:
        training = [headers[row] for row in np.flatnonzero(parts != TEST)]
        size = (side, side) if side else _usual_size(training, wanted)
        deep = [row for row in rows if headers[row].white]
        # The other splits set the scale only if no training image would be changed by it.
        deep = [row for row in deep if parts[row] == TRAIN] or deep
        scale = find_pixel_range({paths[row]: headers[row].white for row in deep})
        pixels = map_files(partial(pictures.read, size=size, pixel_range=scale), chosen)
        return Images(folder.classes, (*size, 3), labels[rows], parts[rows], pixels, scale)

    sized = f"up to {wanted}" if wanted else side
    table = decode((folder.place, sized, sample), folder.version, read, progress)
    groups = None if groups is None else groups[rows]
    return table._replace(paths=chosen, groups=groups, notes=notes)


def _is_large(headers: Sequence[pictures.Header]) -> bool:
    pixels = sum(header.pixels for header in headers)
    return pixels > max(LARGE_FOLDER_PIXELS, LARGE_IMAGE_PIXELS * len(headers))


def _digest_of_file(path: str) -> int:
    with Path(path).open("rb") as file:
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:7])


def _usual_size(headers: Sequence[pictures.Header], wanted: int | None) -> pictures.Size:
    """Images that are smaller than the `wanted` square are kept small, and enlarged in batches."""
    sizes = [(header.height, header.width) for header in headers]
    usual, count = Counter(sizes).most_common(1)[0]
    if not wanted and 2 * count > len(sizes) and max(usual) <= pictures.DEFAULT_SIDE:
        return usual
    side = min(median_low(map(min, sizes)), wanted or pictures.DEFAULT_SIDE)
    return side, side
