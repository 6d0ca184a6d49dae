import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from reca_search.tasks.images import batches
from reca_search.tasks.images.batches import Batches


@pytest.fixture
def data(folder, prepared):
    counts = {"train/a": 20, "train/b": 21, "test/a": 3, "test/b": 3}
    return prepared(folder(counts, shape=(16, 20, 3)), mirror=True)


def joined(epoch):
    return [torch.cat(column) for column in zip(*epoch, strict=True)]


def as_bytes(data, images):
    mean, std = torch.tensor([data.mean, data.std])
    return ((images.permute(0, 2, 3, 1) * std + mean) * 255).round().to(torch.uint8)


def as_pairs(data, epoch):
    images, labels = joined(epoch)
    pixels = as_bytes(data, images).numpy()
    return [(p.tobytes(), data.classes[n]) for p, n in zip(pixels, labels, strict=True)]


def test_each_part_yields_its_own_images_normalised_and_channels_last(data, stored):
    train, validation, test = stored(data)
    parts = {"train": train, "validation": validation, "full": train + validation, "test": test}
    for part, expected in parts.items():
        assert as_pairs(data, Batches(data, part, "cpu").evaluation(7)) == expected
    images, labels = next(Batches(data, "full", "cpu").evaluation(100))
    assert (images.dtype, labels.dtype) == (torch.float32, torch.int64)
    assert images.is_contiguous(memory_format=torch.channels_last)
    assert images.mean((0, 2, 3)).abs().max() < 1e-5
    assert (images.std((0, 2, 3)) - 1).abs().max() < 1e-3


@pytest.mark.parametrize("batch_size", [1, 2, 5, 7, 40, 41, 500])
def test_an_epoch_has_each_image_once_and_no_last_batch_of_one(data, stored, batch_size):
    full = Batches(data, "full", "cpu")
    epoch = list(full.training(batch_size, 0, 1, augment=False))
    seen = as_pairs(data, epoch)
    assert len(epoch) == full.steps(batch_size)
    assert len(seen) == len(set(seen)) == (40 if batch_size in (2, 5, 40) else 41)
    assert set(seen) <= {*stored(data)[0], *stored(data)[1]}
    assert batch_size == 1 or len(epoch[-1][1]) > 1


def test_an_epoch_depends_on_the_seed_and_its_number_alone(data, monkeypatch):
    def epoch(seed, number, batch_size=8):
        return joined(Batches(data, "train", "cpu").training(batch_size, seed, number, True))[0]

    states = torch.get_rng_state(), np.random.get_state()[1].copy()
    first = epoch(3, 4)
    assert torch.equal(torch.get_rng_state(), states[0])
    assert np.array_equal(np.random.get_state()[1], states[1])
    assert not any(torch.equal(first, other) for other in (epoch(3, 5), epoch(4, 4), epoch(4, 3)))
    monkeypatch.setattr(batches, "CPU_BLOCK", 1)
    assert torch.equal(epoch(3, 4, batch_size=5), first)


@pytest.mark.parametrize("mirror", [False, True])
def test_augmentation_is_pad_and_crop_with_flips_only_where_allowed(data, mirror):
    train = Batches(replace(data, mirror=mirror), "train", "cpu")
    moves = set()
    for epoch in range(16):
        plain, labels = joined(train.training(8, 0, epoch, augment=False))
        moved, same_labels = joined(train.training(8, 0, epoch, augment=True))
        assert torch.equal(labels, same_labels)
        padded, moved = F.pad(as_bytes(data, plain), (0, 0, 2, 2, 2, 2)), as_bytes(data, moved)
        explained = 0
        for top, left, flip in product(range(5), range(5), (False, True)):
            crop = padded[:, top : top + 16, left : left + 20]
            if matches := int(((crop.flip(2) if flip else crop) == moved).all((1, 2, 3)).sum()):
                moves.add((top, left, flip))
                explained += matches
        assert explained == len(train)
    assert moves == set(product(range(5), range(5), {False, mirror}))


def test_a_copy_of_the_folders_files_is_enough(data, tmp_path):
    expected = joined(Batches(data, "test", "cpu").evaluation(4))
    copy = replace(data, folder=shutil.copytree(data.folder, tmp_path / "node"))
    shutil.rmtree(tmp_path / "cache")
    assert all(map(torch.equal, joined(Batches(copy, "test", "cpu").evaluation(4)), expected))


def test_no_value_is_read_back_from_the_device(data):
    # Reading a tensor on the meta device raises, as would mixing it with one on the host.
    images, labels = joined(Batches(data, "train", "meta").training(8, 0, 1, augment=True))
    assert (images.is_meta, labels.is_meta, images.shape) == (True, True, (37, 3, 16, 20))


@pytest.mark.gpu
@pytest.mark.parametrize("share", [0, batches.RESIDENT_SHARE])
def test_a_gpu_gets_the_cpus_batches_streamed_or_resident(data, monkeypatch, share):
    monkeypatch.setattr(batches, "RESIDENT_SHARE", share)
    expected = joined(Batches(data, "train", "cpu").training(8, 0, 1, augment=True))
    found = joined(Batches(data, "train", "cuda").training(8, 0, 1, augment=True))
    torch.testing.assert_close([tensor.cpu() for tensor in found], expected)
