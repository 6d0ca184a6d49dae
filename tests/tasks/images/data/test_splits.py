from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reca_search.errors import InputError
from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.data.decoded import TEST, TRAIN, Decoded
from reca_search.tasks.images.data.registry import SOURCES
from reca_search.tasks.images.data.splits import split

CIFAR = SOURCES["cifar10"]
OFFICIAL = DataConfig(dataset="cifar10")
PAPER = DataConfig(dataset="cifar10", split="paper")
seeded = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def table_of(train, test=()):
    labels = np.concatenate([np.repeat(np.arange(len(n)), n) for n in (train, test) if n])
    digests = np.random.default_rng(1).integers(0, 2**63, len(labels)).astype(np.uint64)
    parts = np.where(np.arange(len(labels)) < sum(train), TRAIN, TEST)
    return Decoded(Path(), tuple("abcdef"[: len(train)]), (1, 1, 1), True, labels, parts, digests)


def counts(table, splits):
    parts = splits.train, splits.validation, splits.test
    return [np.bincount(table.labels[part]).tolist() for part in parts]


@seeded
@given(st.lists(st.integers(3, 200), min_size=2, max_size=6), st.booleans(), st.randoms())
def test_splits_are_a_stratified_partition_whatever_the_order_of_files(sizes, official, random):
    table = table_of(sizes, sizes if official else ())
    splits = split(table, OFFICIAL)
    together = np.concatenate([splits.train, splits.validation, splits.test])
    assert sorted(together) == list(range(len(table.labels)))
    for size, train, validation, test in zip(sizes, *counts(table, splits), strict=True):
        assert min(train, validation, test) >= 1
        assert abs(validation - (train + validation) / 10) < 1
        assert test == size if official else abs(test - size / 5) < 1

    order = random.sample(range(len(together)), len(together))
    columns = {name: getattr(table, name)[order] for name in ("labels", "parts", "digests")}
    shuffled = table._replace(**columns)
    again = split(shuffled, OFFICIAL)
    assert shuffled.digests[again.train].tolist() == table.digests[splits.train].tolist()


def test_per_class_caps_each_source_split_and_smaller_samples_nest():
    table = table_of([100, 10], [30, 5])._replace(source=CIFAR)
    small, large = (split(table, OFFICIAL.model_copy(update={"per_class": n})) for n in (20, 50))
    assert counts(table, small) == [[18, 9], [2, 1], [20, 5]]
    assert {*small.train, *small.validation} < {*large.train, *large.validation}


def test_the_papers_split_pools_cifar_but_only_tiny_imagenets_training_images():
    table = table_of([500, 500], [100, 100])
    assert counts(table, split(table._replace(source=CIFAR), PAPER)) == [
        [432, 432],
        [48, 48],
        [120, 120],
    ]
    tiny = split(table._replace(source=SOURCES["tiny_imagenet"]), PAPER)
    assert counts(table, tiny) == [[360, 360], [40, 40], [100, 100]]
    assert TEST not in table.parts[tiny.test]


@pytest.mark.parametrize("source", [None, CIFAR])
def test_copies_of_an_image_never_lie_in_two_splits(source):
    table = table_of([40, 40], [10, 10])
    first = np.lexsort((table.digests, table.labels))[:20]  # the first to be held out
    table.digests[first[10:]] = table.digests[first[:10]]
    splits = split(table._replace(source=source), PAPER)
    parts = [set(table.digests[rows]) for rows in (splits.train, splits.validation, splits.test)]
    assert sum(map(len, parts)) == len(set.union(*parts)) == 90
    assert len(splits.train) + len(splits.validation) + len(splits.test) == (100 if source else 90)


def test_a_class_of_one_image_trains_and_is_mentioned():
    table = table_of([20, 1])
    splits = split(table, OFFICIAL)
    assert counts(table, splits)[0][1] == 1
    assert "No test images of the class 'b'" in splits.notes


def test_too_few_images_for_validation_are_refused():
    with pytest.raises(InputError, match="no validation images with per_class: 1"):
        split(table_of([9, 9], [3, 3]), OFFICIAL.model_copy(update={"per_class": 1}))


@seeded
@given(st.lists(st.lists(st.integers(1, 40), min_size=3, max_size=12), min_size=2, max_size=4))
def test_groups_of_any_sizes_stay_whole_and_every_class_is_in_every_split(sizes):
    table = table_of([sum(each) for each in sizes])
    groups = np.repeat(np.arange(sum(map(len, sizes))), np.concatenate(sizes))
    splits = split(table._replace(groups=groups), OFFICIAL)
    parts = [set(groups[rows]) for rows in (splits.train, splits.validation, splits.test)]
    assert sum(map(len, parts)) == len(set(groups))
    assert [sum(each) for each in zip(*counts(table, splits), strict=True)] == list(map(sum, sizes))
    assert splits.notes == ()
