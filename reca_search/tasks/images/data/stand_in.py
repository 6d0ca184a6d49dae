"""Blank images in the sizes of a published data set, to time training without downloading it."""

from math import prod
from pathlib import Path

import numpy as np

from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.data.decoded import TEST, TRAIN, Decoded
from reca_search.tasks.images.data.records import IMAGES_FILE, LABELS_FILE, Dataset
from reca_search.tasks.images.data.registry import SOURCES
from reca_search.tasks.images.data.splits import split


def stand_in(config: DataConfig, folder: Path) -> Dataset:
    """A data set of about the sizes that `config` would give, in the empty `folder`."""
    source = SOURCES[config.dataset]
    classes, *counts = source.counts
    names, side = tuple(map(str, range(classes))), config.image_size or source.side
    rows, parts = np.arange(sum(counts)), np.repeat([TRAIN, TEST], counts)
    table = Decoded(folder, names, (0, 0, 0), False, rows % classes, parts, rows.astype(np.uint64))
    train, validation, test, _ = split(table._replace(source=source), config)
    labels = table.labels[np.concatenate([train, validation, test])]
    np.save(folder / LABELS_FILE, labels)
    shape, half = (source.channels, side, side), (0.5,) * source.channels
    with (folder / IMAGES_FILE).open("wb") as images:
        images.truncate(len(labels) * prod(shape))  # a sparse file, which takes no room
    sizes = len(train), len(validation), len(test)
    return Dataset(config, folder, "", names, shape, half, half, source.mirror, *sizes)
