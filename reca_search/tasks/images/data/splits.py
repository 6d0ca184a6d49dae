"""Stratified train, validation and test splits.

Images are taken in the order of their seeded digests. That order is random, and depends on no file
name, no order of listing and no library's random generator.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reca_search.errors import InputError
from reca_search.settings import quoted
from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.data.decoded import Decoded
from reca_search.tasks.images.data.raw import TEST, TRAIN, VALIDATION, RawDataset

VALIDATION_PERCENT = 10
TEST_PERCENT = 20

CONFLICTS_SHOWN = 20

Rows = NDArray[np.intp]
Column = NDArray[np.int64]  # a number for each row


@dataclass(frozen=True)
class Splits:
    """Rows of the decoded table."""

    train: Rows
    validation: Rows
    test: Rows
    notes: tuple[str, ...]


def split(table: Decoded, config: DataConfig, raw: RawDataset) -> Splits:
    """Sample and split the table as `config` asks."""
    source, groups, parts = raw.source, raw.groups, table.parts
    if config.split == "paper":
        parts = np.where(parts == VALIDATION, TRAIN, parts)
    rows = np.lexsort((table.labels, table.digests, parts))
    notes = []
    if source is None:
        # A published set keeps its few repeats, so that scores compare with the literature's.
        _, first, image = np.unique(table.digests[rows], return_index=True, return_inverse=True)
        _refuse_conflicts(table, raw, rows[first[image]], rows)
        kept = rows[np.sort(first)]
        if len(kept) < len(rows):
            in_test = np.sum(parts == TEST) - np.sum(parts[kept] == TEST)
            notes.append(
                f"Identical images count once: left out {len(rows) - len(kept):,}"
                + (f", {in_test:,} of them from the test images" if in_test else "")
            )
        rows = kept
    if config.per_class is not None:
        rows = take_per_class(rows, config.per_class, table.labels, parts, groups)

    def hold_out(rows: Rows, percent: int) -> tuple[Rows, Rows]:
        if groups is None:
            return _hold_out_images(table, rows, percent)
        return _hold_out_groups(table, rows, percent, groups)

    train, validation, test = (rows[parts[rows] == part] for part in (TRAIN, VALIDATION, TEST))
    if config.split == "paper" and (source is None or source.paper_pools_test):
        train = np.concatenate([train, test])
    if config.split == "paper" or TEST not in parts:
        train, test = hold_out(train, TEST_PERCENT)
    if VALIDATION not in parts:
        train, validation = hold_out(train, VALIDATION_PERCENT)

    for part, taken in (("training", train), ("validation", validation), ("test", test)):
        if not len(taken):
            raise InputError(
                f"{config.dataset} leaves no {part} images"
                + (f" with per_class: {config.per_class}" if config.per_class else "")
                + f"; a class needs 3 {'distinct images' if groups is None else 'groups'}, "
                "or 2 and another in its test folder"
            )
        absent = np.setdiff1d(np.arange(len(table.classes)), table.labels[taken])
        if len(absent):
            others = f" and {len(absent) - 1:,} more" if len(absent) > 1 else ""
            notes.append(
                f"No {part} images of the class {quoted(table.classes[absent[0]])}{others}"
            )
    return Splits(train, validation, test, tuple(notes))


def take_per_class(
    rows: Rows, count: int, labels: Column, parts: Column, groups: Column | None
) -> Rows:
    """The first `count` rows of each class in each part. A class's groups take turns."""
    classes = parts * (labels.max() + 1) + labels
    if groups is not None:
        turns = _ranks((groups * (classes.max() + 1) + classes)[rows])
        rows = rows[np.argsort(turns, kind="stable")]
    return rows[_ranks(classes[rows]) < count]


def _refuse_conflicts(table: Decoded, raw: RawDataset, originals: Rows, copies: Rows) -> None:
    differ = table.labels[originals] != table.labels[copies]
    pairs = [
        f"\n  {raw.paths[original]} and {raw.paths[copy]}"
        for original, copy in zip(originals[differ], copies[differ], strict=True)
    ]
    if pairs:
        more = f"\n  and {len(pairs) - CONFLICTS_SHOWN:,} more" if pairs[CONFLICTS_SHOWN:] else ""
        raise InputError(
            f"these files are the same image at {table.shape[0]}×{table.shape[1]} pixels, but lie "
            f"in different classes; remove the wrong one:{''.join(pairs[:CONFLICTS_SHOWN])}{more}"
        )


def _ranks(labels: Column) -> Rows:
    """For each label, how many equal ones come before it."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return ranks


def _hold_out_images(table: Decoded, rows: Rows, percent: int) -> tuple[Rows, Rows]:
    """The rest, and `percent` of each class: at least one image of it, but never its last."""
    _, image, copies = np.unique(table.digests[rows], return_inverse=True, return_counts=True)
    # Repeated images go last, so that their copies stay together in the rest.
    rows = rows[np.lexsort((table.labels[rows], table.digests[rows], copies[image] > 1))]
    labels = table.labels[rows]
    sizes = np.bincount(labels)
    quota = np.minimum(np.maximum((sizes * percent + 50) // 100, 1), sizes - 1)
    held = _ranks(labels) < quota[labels]
    return rows[~held], rows[held]


def _hold_out_groups(table: Decoded, rows: Rows, percent: int, groups: Column) -> tuple[Rows, Rows]:
    """The rest, and whole groups that make about `percent` of each class, but never all of it."""
    rows = rows[np.argsort(table.digests[rows], kind="stable")]
    members: dict[int, list[int]] = {}
    for group, label in zip(groups[rows].tolist(), table.labels[rows].tolist(), strict=True):
        members.setdefault(group, []).append(label)
    contents = {group: np.unique(labels, return_counts=True) for group, labels in members.items()}
    missing = np.bincount(table.labels[rows]) * percent / 100
    groups_left = np.bincount(np.concatenate([classes for classes, _ in contents.values()]))
    groups_at_first, held = groups_left.copy(), set()

    def hold(group: int) -> None:
        classes, counts = contents[group]
        held.add(group)
        missing[classes] -= counts
        groups_left[classes] -= 1

    for group, (classes, counts) in contents.items():
        nearer = np.sum((missing[classes] - counts) ** 2) < np.sum(missing[classes] ** 2)
        if nearer and groups_left[classes].min() > 2:  # two, for training and for validation
            hold(group)
    # A class that has given nothing yet gives its smallest group.
    for group in sorted(members, key=lambda group: len(members[group])):
        classes, _ = contents[group]
        gave_nothing = np.any(groups_left[classes] == groups_at_first[classes])
        if group not in held and gave_nothing and groups_left[classes].min() > 1:
            hold(group)
    is_held = np.isin(groups[rows], list(held))
    return rows[~is_held], rows[is_held]
