"""Data sets published as arrays: scikit-learn's digits, MNIST's idx files and CIFAR's batches."""

import gzip
import pickle
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reca_search.cache import version_of
from reca_search.errors import InputError
from reca_search.tasks.images.data.pictures import fitted
from reca_search.tasks.images.data.raw import TEST, TRAIN, Images, RawDataset
from reca_search.tasks.images.data.registry import IDX_FILES, Source

# Images as (image, height, width) or with a last axis of colours, their labels, and whether they
# are test images.
Block = tuple[NDArray[np.uint8], Sequence[int], bool]


def read_digits(source: Source) -> RawDataset:
    """The digits that come with scikit-learn, which have no official test split."""

    def read(side: int | None) -> Images:
        from sklearn.datasets import load_digits  # slow, and not needed with a warm cache

        digits = load_digits()
        images = np.round(digits.images * 255 / 16).astype(np.uint8)
        return _images(source.classes, [(images, digits.target.tolist(), False)], side)

    return RawDataset(source.name, "embedded", read, source)


def read_idx(folder: Path, source: Source) -> RawDataset | None:
    """The four idx files in `folder`, gzipped or not; None unless all are there."""
    paths = []
    for name in IDX_FILES:
        # The gzipped file first: torchvision leaves a cut-off plain one if it is interrupted.
        spellings = (f"{name}.gz", name, name.replace("-idx", ".idx"))
        found = next((folder / each for each in spellings if (folder / each).is_file()), None)
        if found is None:
            return None
        paths.append(found)

    def block(images_file: Path, labels_file: Path, in_test: bool) -> Block:
        images, labels = _idx_array(images_file, rank=3), _idx_array(labels_file, rank=1)
        if len(images) != len(labels) or labels.max() >= len(source.classes):
            raise InputError(f"{labels_file} does not hold the labels of {images_file}")
        return images, labels.tolist(), in_test

    def read(side: int | None) -> Images:
        blocks = [block(paths[0], paths[1], False), block(paths[2], paths[3], True)]
        return _images(source.classes, blocks, side)

    return RawDataset(f"{source.name} {folder.resolve()}", version_of(paths), read, source)


def _idx_array(path: Path, rank: int) -> NDArray[np.uint8]:
    try:
        content = path.read_bytes()
        # By content, because browsers unzip a download and keep its name.
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        if content[:4] != bytes([0, 0, 8, rank]):
            raise ValueError("it is not an idx file")
        shape = np.frombuffer(content, ">u4", count=rank, offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is damaged ({error}); replace or delete it") from None


def read_cifar(folder: Path, source: Source) -> RawDataset | None:
    """CIFAR's Python batches in `folder`; None unless all are there."""
    if (folder / "meta").is_file():
        prefix, names = "fine_", ["meta", "test", "train"]
    else:
        prefix, names = "", ["batches.meta", "test_batch", *(f"data_batch_{n}" for n in "12345")]
    meta, test, *train = paths = [folder / name for name in names]
    if not all(path.is_file() for path in paths):
        return None

    def block(path: Path) -> Block:
        rows, labels = _unpickled(path, "data", f"{prefix}labels")
        images = rows.reshape(-1, 3, source.side, source.side).transpose(0, 2, 3, 1)
        return images, labels, path == test

    def read(side: int | None) -> Images:
        (classes,) = _unpickled(meta, f"{prefix}label_names")
        return _images(tuple(classes), [block(path) for path in (*train, test)], side)

    return RawDataset(str(folder.resolve()), version_of(paths), read, source)


class _ArrayUnpickler(pickle.Unpickler):
    """Builds NumPy arrays and plain values only, so that a data file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        numpy = module.partition(".")[0] == "numpy"
        if numpy and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def _unpickled(path: Path, *keys: str) -> list[Any]:
    try:
        with path.open("rb") as file:
            content = _ArrayUnpickler(file, encoding="latin1").load()
        return [content[key] for key in keys]
    except Exception as error:  # a damaged pickle raises almost anything
        raise InputError(f"{path} is damaged ({error}); replace or delete it") from None


def _images(classes: tuple[str, ...], blocks: list[Block], side: int | None) -> Images:
    first = blocks[0][0]
    size = (side, side) if side else (first.shape[1], first.shape[2])
    return Images(
        classes,
        (size[0], size[1], 3 if first.ndim == 4 else 1),
        [label for _, labels, _ in blocks for label in labels],
        [TEST if in_test else TRAIN for _, labels, in_test in blocks for _ in labels],
        (
            image.tobytes() if image.shape[:2] == size else fitted(Image.fromarray(image), size)
            for images, _, _ in blocks
            for image in images
        ),
    )
