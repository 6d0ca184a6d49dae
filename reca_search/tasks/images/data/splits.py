"""Stratified train, validation and test splits.

Images are taken in the order of their seeded digests. That order is random, and depends on no file
name, no order of listing and no library's random generator.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reca_search.errors import InputError
from reca_search.settings import quoted
from reca_search.tasks.images.data.decoded import Decoded
from reca_search.tasks.images.data.records import DataConfig
from reca_search.tasks.images.data.registry import Source

VALIDATION_PERCENT = 10
TEST_PERCENT = 20

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Splits:
    """Rows of the decoded table."""

    train: Rows
    validation: Rows
    test: Rows
    notes: tuple[str, ...]


def split(table: Decoded, config: DataConfig, source: Source | None) -> Splits:
    """Sample and split the table as `config` asks."""
    rows = np.lexsort((table.labels, table.digests, table.in_test))
    notes = []
    if source is None:
        # A published set keeps its few repeats, so that scores compare with the literature's.
        kept = rows[np.sort(np.unique(table.digests[rows], return_index=True)[1])]
        if len(kept) < len(rows):
            in_test = table.in_test.sum() - table.in_test[kept].sum()
            notes.append(
                f"Identical images count once: left out {len(rows) - len(kept):,}"
                + (f", {in_test:,} of them from the test images" if in_test else "")
            )
        rows = kept

    full, test = rows[~table.in_test[rows]], rows[table.in_test[rows]]
    if config.per_class is not None:
        full, test = (r[_rank_in_class(table.labels[r]) < config.per_class] for r in (full, test))
    if config.split == "paper" and (source is None or source.paper_pools_test):
        full = np.concatenate([full, test])
    if config.split == "paper" or not table.in_test.any():
        full, test = _hold_out(table, full, TEST_PERCENT)
    train, validation = _hold_out(table, full, VALIDATION_PERCENT)

    for part, taken in (("training", train), ("validation", validation), ("test", test)):
        if not len(taken):
            raise InputError(
                f"{config.dataset} leaves no {part} images"
                + (f" with per_class: {config.per_class}" if config.per_class else "")
                + "; a class needs 3 distinct images, or 2 and another in its test folder"
            )
        absent = np.setdiff1d(np.arange(len(table.classes)), table.labels[taken])
        if len(absent):
            others = f" and {len(absent) - 1:,} more" if len(absent) > 1 else ""
            notes.append(
                f"No {part} images of the class {quoted(table.classes[absent[0]])}{others}"
            )
    return Splits(train, validation, test, tuple(notes))


def _rank_in_class(labels: NDArray[np.int64]) -> Rows:
    """For each label, how many equal ones come before it."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return ranks


def _hold_out(table: Decoded, rows: Rows, percent: int) -> tuple[Rows, Rows]:
    """The rest, and `percent` of each class: at least one image of it, but never its last."""
    _, image, copies = np.unique(table.digests[rows], return_inverse=True, return_counts=True)
    # Repeated images go last, so that their copies stay together in the rest.
    rows = rows[np.lexsort((table.labels[rows], table.digests[rows], copies[image] > 1))]
    labels = table.labels[rows]
    sizes = np.bincount(labels)
    quota = np.minimum(np.maximum((sizes * percent + 50) // 100, 1), sizes - 1)
    held = _rank_in_class(labels) < quota[labels]
    return rows[~held], rows[held]
