"""Stratified train, validation and test splits.

Images are taken in the order of their seeded digests. That order is random, and depends on no file
name, no order of listing and no library's random generator.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reca_search.errors import InputError
from reca_search.settings import quoted
from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.data.decoded import TEST, TRAIN, VALIDATION, Column, Decoded, Rows

VALIDATION_PERCENT = 10
TEST_PERCENT = 20

# More of a class under another label too is a misplaced folder, and not a few slips.
CONFLICTS_PERCENT = 25
CONFLICTS_SHOWN = 20


class Splits(NamedTuple):
    """Rows of the decoded table."""

    train: Rows
    validation: Rows
    test: Rows
    notes: tuple[str, ...]


def split(table: Decoded, config: DataConfig, format_1: bool = False) -> Splits:
    """Sample and split the table as `config` asks."""
    source, groups, parts = table.source, table.groups, table.parts
    if config.split == "paper":
        parts = np.where(parts == VALIDATION, TRAIN, parts)
    if source:  # it keeps its few repeats, so that scores compare with the literature's
        rows, notes = np.lexsort((table.labels, table.digests, parts)), list[str]()
    else:
        rows, notes = distinct_rows(table.digests, table.labels, parts, table.paths, format_1)
    if config.per_class is not None:
        rows = take_per_class(rows, config.per_class, table.labels, parts, groups)

    train, validation, test = (rows[parts[rows] == part] for part in (TRAIN, VALIDATION, TEST))
    if config.split == "paper" and (source is None or source.paper_pools_test):
        train = np.concatenate([train, test])
    if config.split == "paper" or TEST not in parts:
        train, test = _hold_out(table, train, TEST_PERCENT)
    if VALIDATION not in parts:
        train, validation = _hold_out(table, train, VALIDATION_PERCENT)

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
            first = quoted(table.classes[absent[0]])
            notes.append(f"No {part} images of the class {first}{others}")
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


def distinct_rows(
    digests: NDArray[np.uint64],
    labels: Column,
    parts: Column,
    paths: Sequence[str],
    first_label_wins: bool = False,
) -> tuple[Rows, list[str]]:
    """A row for each image, in the lowest part that has it, and notes on those left out."""
    rows, notes = np.lexsort((labels, digests, parts)), []
    _, first, image = np.unique(digests[rows], return_index=True, return_inverse=True)
    kept, originals = rows[np.sort(first)], rows[first[image]]
    if len(kept) < len(rows):
        in_test = np.sum(parts == TEST) - np.sum(parts[kept] == TEST)
        notes.append(
            f"Identical images count once: left out {len(rows) - len(kept):,}"
            + (f", {in_test:,} of them from the test images" if in_test else "")
        )
    conflicts = np.column_stack([originals, rows])[labels[originals] != labels[rows]]
    if not len(conflicts):
        return kept, notes

    named = "".join(f"\n  {paths[a]} and {paths[b]}" for a, b in conflicts[:CONFLICTS_SHOWN])
    if len(conflicts) > CONFLICTS_SHOWN:
        named += f"\n  and {len(conflicts) - CONFLICTS_SHOWN:,} more"
    classes, counts = np.unique(labels[np.unique(conflicts)], return_counts=True)
    if np.any(100 * counts > CONFLICTS_PERCENT * np.bincount(labels)[classes]):
        raise InputError(
            f"over {CONFLICTS_PERCENT}% of a class's files are, at the study's image size, the "
            f"same image as a file of another class; remove the wrong ones:{named}"
        )
    if first_label_wins:
        return kept, [*notes, f"As in the stored study, each pair has its first label:{named}"]
    # A test label must not change the training images, so only a label in its own part counts.
    in_doubt = [original for original, copy in conflicts if parts[original] == parts[copy]]
    notes.append(
        "Left out images that lie in two classes: both files of a pair, or the second if they are "
        f"in different splits:{named}"
    )
    return kept[~np.isin(kept, in_doubt)], notes


def _ranks(labels: Column) -> Rows:
    """For each label, how many equal ones come before it."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return ranks


def _hold_out(table: Decoded, rows: Rows, percent: int) -> tuple[Rows, Rows]:
    """The rest, and `percent` of each class: at least one image of it, but never its last."""
    if table.groups is not None:
        return _hold_out_groups(table, rows, percent, table.groups)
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
