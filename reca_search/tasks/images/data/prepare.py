"""From a name or a folder to the files that training reads."""

import hashlib
import json
from collections.abc import Mapping
from functools import partial
from math import prod, sqrt
from pathlib import Path

import numpy as np

from reca_search import files
from reca_search.cache import Notify, cache_root, digest_of, fill
from reca_search.errors import InputError
from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.data.decoded import Decoded, Rows
from reca_search.tasks.images.data.folders.reading import decode_own_folder
from reca_search.tasks.images.data.records import IMAGES_FILE, LABELS_FILE, Dataset
from reca_search.tasks.images.data.registry import SOURCES
from reca_search.tasks.images.data.sources import decode_named
from reca_search.tasks.images.data.splits import split

STATISTICS_FILE = "statistics.json"
BLOCK_BYTES = 2**20


def prepare(
    config: DataConfig,
    progress: Notify = lambda _: None,
    stored_fingerprint: str | None = None,
    beside: Mapping[str, bytes] | None = None,
) -> Dataset:
    """Download, decode and split the data, doing only what the cache does not hold yet.

    Format 1 sampled even large images by their pixels, and gave an image in two classes the first.
    Given its `stored_fingerprint`, a study of that time gets its own images again.
    `beside` holds further files for the folder, under names that stand for their content.
    """
    finish = partial(_prepare, config=config, progress=progress, beside=beside or {})
    if source := SOURCES.get(config.dataset):
        return finish(decode_named(source, config.image_size, progress))
    dataset = finish(decode_own_folder(config, progress, may_sample=True))
    if stored_fingerprint in (None, dataset.fingerprint):
        return dataset
    whole = decode_own_folder(config, progress, may_sample=False)
    earlier = finish(whole, format_1=True)
    return earlier if earlier.fingerprint == stored_fingerprint else dataset


def _prepare(
    table: Decoded,
    config: DataConfig,
    progress: Notify,
    beside: Mapping[str, bytes],
    format_1: bool = False,
) -> Dataset:
    source = table.source
    if config.mirror and source and not source.mirror:
        raise InputError(f"{source.name} cannot be mirrored: a flipped digit is not that digit")
    if config.groups and source:
        raise InputError(f"{source.name} has no groups; data.groups is for your own folders")
    train, validation, test, notes = split(table, config, format_1)
    rows, sizes = (
        np.concatenate([train, validation, test]),
        (len(train), len(validation), len(test)),
    )
    shape = (1 if table.grey else 3, *table.shape[:2])
    content = hashlib.sha256(json.dumps([table.classes, shape, sizes]).encode())
    content.update(table.digests[rows].tobytes() + table.labels[rows].tobytes())
    fingerprint = content.hexdigest()[:24]
    folder = (
        cache_root() / "prepared" / (digest_of(fingerprint, *beside) if beside else fingerprint)
    )

    def write() -> None:
        progress("Splitting the images")
        _write(folder, table, rows, shape[0], training=sizes[0] + sizes[1])
        for name, held in beside.items():
            files.write(folder / name, held)

    fill(folder, fingerprint, write, progress)
    mean, std = json.loads((folder / STATISTICS_FILE).read_text())
    return Dataset(
        config,
        folder,
        fingerprint,
        table.classes,
        shape,
        tuple(mean),
        tuple(std),
        bool(source and source.mirror) if config.mirror is None else config.mirror,
        *sizes,
        notes=table.notes + notes,
        pixel_range=table.pixel_range,
    )


def _write(folder: Path, table: Decoded, rows: Rows, channels: int, training: int) -> None:
    """Copy the rows' images in order, and measure the first `training` of them on the way."""
    size = prod(table.shape)
    step = max(BLOCK_BYTES // size, 1)
    sums, squares = np.zeros((2, channels), np.int64)
    with (
        table.file.open("rb", buffering=0) as decoded,
        files.replacing(folder / IMAGES_FILE) as scratch,
        scratch.open("wb") as out,
    ):
        for start in range(0, len(rows), step):
            block = np.empty((len(rows[start : start + step]), *table.shape), np.uint8)
            for image, row in zip(block, rows[start : start + step], strict=True):
                decoded.seek(row * size)
                decoded.readinto(image.data)
            out.write(block[..., :channels].tobytes())
            for channel in range(channels):
                values = block[: max(training - start, 0), ..., channel].astype(np.int64).ravel()
                sums[channel] += values.sum()
                squares[channel] += values @ values
    np.save(folder / LABELS_FILE, table.labels[rows])

    # Whole numbers throughout, so that every machine gets the same last digit.
    count = training * prod(table.shape[:2])
    mean = [total / count / 255 for total in sums.tolist()]
    # A constant channel is left unscaled.
    std = [
        sqrt(count * square - total**2) / count / 255 or 1.0
        for total, square in zip(sums.tolist(), squares.tolist(), strict=True)
    ]
    files.write(folder / STATISTICS_FILE, json.dumps([mean, std]))
