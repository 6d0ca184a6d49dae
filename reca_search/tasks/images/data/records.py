"""What a study asks of the data layer, and what it gets back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

# `full` is train and validation together, on which the finals train.
Part = Literal["train", "validation", "full", "test"]

# In `Dataset.folder`, both in the order train, validation, test.
IMAGES_FILE = "images.u8"  # raw uint8, as (image, height, width, channel)
LABELS_FILE = "labels.npy"


@dataclass(frozen=True)
class DataConfig:
    """A registered name or the absolute path of a folder, and how to sample and split it."""

    dataset: str
    per_class: int | None = None
    split: Literal["official", "paper"] = "official"
    image_size: int | None = None
    mirror: bool | None = None  # None leaves it to the data set
    groups: bool | None = None  # whether a class's subfolders, such as patients, stay in one split


@dataclass(frozen=True)
class Dataset:
    """A decoded data set. With the files directly in `folder`, it is all that training needs."""

    config: DataConfig
    folder: Path
    fingerprint: str  # of the images, the labels and the splits
    classes: tuple[str, ...]
    shape: tuple[int, int, int]  # channels, height, width
    mean: tuple[float, ...]  # per channel, of the training images scaled to [0, 1]
    std: tuple[float, ...]
    mirror: bool
    train_size: int
    validation_size: int
    test_size: int
    notes: tuple[str, ...] = ()  # what was left out or rearranged, for the user to read
    pixel_range: tuple[float, float] | None = None  # black and white, if deep images were stretched
