"""Blank images in the sizes of a published data set, to time training without downloading it."""

from math import prod
from pathlib import Path

import numpy as np

from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.data.records import IMAGES_FILE, LABELS_FILE, Dataset
from reca_search.tasks.images.data.registry import SOURCES
from reca_search.tasks.images.data.splits import TEST_PERCENT, VALIDATION_PERCENT


def stand_in(config: DataConfig, folder: Path) -> Dataset:
    """A data set of about the sizes that `config` would give, in the empty `folder`."""
    source = SOURCES[config.dataset]
    classes, *counts = source.counts
    full, test = (min(count, classes * (config.per_class or count)) for count in counts)
    if config.split == "paper":
        pooled = full + test if source.paper_pools_test else full
        test = pooled * TEST_PERCENT // 100
        full = pooled - test
    validation = max(classes, full * VALIDATION_PERCENT // 100)
    side = config.image_size or source.side
    shape = (1 if source.layout == "idx" else 3, side, side)
    with (folder / IMAGES_FILE).open("wb") as images:
        images.truncate((full + test) * prod(shape))  # a sparse file, which takes no room
    np.save(folder / LABELS_FILE, np.arange(full + test) % classes)
    names, half = tuple(map(str, range(classes))), (0.5,) * shape[0]
    sizes = full - validation, validation, test
    return Dataset(config, folder, "", names, shape, half, half, source.mirror, *sizes)
