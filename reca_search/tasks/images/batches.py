"""Normalised, augmented batches."""

from collections.abc import Iterator
from functools import lru_cache
from math import prod
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reca_search.tasks.images.data.records import IMAGES_FILE, LABELS_FILE, Dataset
from reca_search.tasks.task import Batch, Part

# Images that need more than this share of a GPU's free memory are streamed to it instead.
RESIDENT_SHARE = 0.25

# How many values are prepared at once. A GPU is bound by its kernel launches, and so takes many
# batches; a CPU is fastest on what fits its cache.
GPU_BLOCK = 2**23
CPU_BLOCK = 2**18


@lru_cache(maxsize=2)
def _load(folder: Path, shape: tuple[int, int, int], device: torch.device) -> Batch:
    """Every image and label. A CPU's workers share the mapped file, through the page cache."""
    channels, height, width = shape
    # Copy-on-write, since torch has no read-only tensors.
    mapped = np.memmap(folder / IMAGES_FILE, np.uint8, mode="c")
    images = torch.from_numpy(mapped).view(-1, height, width, channels)
    if (
        device.type == "cuda"
        and images.nbytes <= RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
    ):
        images = images.to(device)
    return images, torch.from_numpy(np.load(folder / LABELS_FILE)).to(device)


class Batches:
    """One part of a data set, as float32 channels-last images and int64 labels on `device`."""

    def __init__(self, dataset: Dataset, part: Part, device: torch.device | str) -> None:
        self.dataset = dataset
        self.device = torch.device(device)
        full = dataset.train_size + dataset.validation_size
        rows = {
            "train": slice(dataset.train_size),
            "validation": slice(dataset.train_size, full),
            "full": slice(full),
            "test": slice(full, None),
        }[part]
        self._stored_shape = dataset.enlarged_from or dataset.shape
        images, labels = _load(dataset.folder, self._stored_shape, self.device)
        self._images, self._labels = images[rows], labels[rows]
        # Repeated along a row of pixels, because a loop over three channels does not vectorise.
        mean, std = torch.tensor([dataset.mean, dataset.std], dtype=torch.float32)
        self._scale = (1 / (255 * std)).repeat(self._stored_shape[2], 1).to(self.device)
        self._shift = (-mean / std).repeat(self._stored_shape[2], 1).to(self.device)

    def __len__(self) -> int:
        return len(self._labels)

    def steps(self, batch_size: int) -> int:
        """How many batches `training` yields."""
        return len(range(0, self._trained(batch_size), batch_size))

    def training(self, batch_size: int, seed: int, epoch: int, augment: bool) -> Iterator[Batch]:
        """One shuffled epoch. Its order and augmentation depend on `seed` and `epoch` alone."""
        random = np.random.default_rng([seed % 2**64, epoch])
        order = random.permutation(len(self))[: self._trained(batch_size)]
        moves = None
        if augment:
            # An eighth of the side is the usual 4 pixels on CIFAR.
            reach = round(min(self._stored_shape[1:]) / 8)
            down, right = random.integers(-reach, reach + 1, (2, len(self)))
            flip = random.integers(0, 1 + self.dataset.mirror, len(self))
            moves = torch.from_numpy(np.stack([down, right, flip], axis=1)).to(self.device)
        return self._batches(torch.from_numpy(order), batch_size, moves)

    def evaluation(self, batch_size: int) -> Iterator[Batch]:
        """Every image once, unchanged and always in the same order."""
        return self._batches(torch.arange(len(self)), batch_size, None)

    def _trained(self, batch_size: int) -> int:
        """The images of an epoch. A last batch of one is left out: batch norm cannot take it."""
        return len(self) - (len(self) % batch_size == 1 and len(self) > 1)

    def _batches(self, order: Tensor, batch_size: int, moves: Tensor | None) -> Iterator[Batch]:
        labels = self._labels[order.to(self.device)]
        order = order.to(self._images.device)
        values = GPU_BLOCK if self.device.type == "cuda" else CPU_BLOCK
        step = batch_size * max(values // (batch_size * prod(self.dataset.shape)), 1)
        for start in range(0, len(order), step):
            block = slice(start, min(start + step, len(order)))
            images = self._images.index_select(0, order[block])
            if self.device.type == "cuda" and images.is_cpu:
                # Only a copy from pinned memory leaves the host free to run ahead.
                images = images.pin_memory()
            images = images.to(self.device, non_blocking=True)
            if moves is not None:
                images = _moved(images, moves[block])
            channels, *size = self.dataset.shape
            images = images.expand(-1, -1, -1, channels).float()
            images = images.mul_(self._scale).add_(self._shift).permute(0, 3, 1, 2)
            if size != [*images.shape[2:]]:
                # With `antialias`, this is Pillow's filter, by which an export reads its files.
                images = F.interpolate(images, size, mode="bicubic", antialias=True)
            yield from zip(images.split(batch_size), labels[block].split(batch_size), strict=True)


def _moved(images: Tensor, moves: Tensor) -> Tensor:
    """Shift each image over a black background and flip it: pad-and-crop, as one look-up."""
    count, height, width, channels = images.shape
    down, right, flip = moves.T[..., None]
    ys, xs, each = (torch.arange(n, device=images.device) for n in (height, width, count))
    # Whatever falls outside reads the one-pixel border.
    ys = (ys + down + 1).clamp_(0, height + 1)
    xs = (torch.where(flip == 1, width - 1 - xs, xs) + right + 1).clamp_(0, width + 1)
    rows = (each[:, None] * (height + 2) + ys).flatten()
    padded = F.pad(images, (0, 0, 1, 1, 1, 1)).flatten(0, 1).index_select(0, rows)
    columns = xs[..., None] * channels + torch.arange(channels, device=images.device)
    columns = columns.view(count, 1, -1).expand(-1, height, -1)
    return padded.view(count, height, -1).gather(2, columns).view(images.shape)
