"""A data set that is ready to train on."""

from dataclasses import dataclass
from pathlib import Path

from reca_search.tasks.images.data.config import DataConfig

# In `Dataset.folder`, both in the order train, validation, test.
IMAGES_FILE = "images.u8"  # raw uint8, as (image, height, width, channel)
LABELS_FILE = "labels.npy"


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
    enlarged_from: tuple[int, int, int] | None = None  # the shape in the file, if it is another
