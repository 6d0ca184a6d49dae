"""Data sets published as arrays: scikit-learn's digits, MNIST's idx files and CIFAR's batches."""

import gzip
import io
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reca_search.errors import InputError
from reca_search.tasks.images.data.decoded import TEST, TRAIN, Images
from reca_search.tasks.images.data.pictures import fitted
from reca_search.tasks.images.data.registry import Source


def read_arrays(source: Source, paths: list[Path], side: int) -> Images:
    """The images in `paths`, which are the source's `files`, scaled to `side`."""
    classes = source.classes
    if source.layout == "digits":
        from sklearn.datasets import load_digits  # slow, and not needed with a warm cache

        digits = load_digits()
        train, test = [(np.round(digits.images * 255 / 16).astype(np.uint8), digits.target)], []
    elif source.layout == "idx":
        train, test = [_read_idx(source, *paths[:2])], [_read_idx(source, *paths[2:])]
    else:
        prefix = "fine_" if source.name == "cifar100" else ""
        classes = _parse(paths[0], lambda content: _unpickle(content)[f"{prefix}label_names"])
        batches = [_parse(path, _cifar_batch, f"{prefix}labels") for path in paths[1:]]
        train, test = batches[:-1], batches[-1:]

    arrays, labels = zip(*train, *test, strict=True)
    size = (side, side)
    pixels = (
        image.tobytes() if image.shape[:2] == size else fitted(Image.fromarray(image), size)
        for array in arrays
        for image in array
    )
    parts = np.repeat([TRAIN] * len(train) + [TEST] * len(test), list(map(len, labels)))
    return Images(classes, (*size, source.channels), np.concatenate(labels), parts, pixels)


def _parse(path: Path, parser: Callable[..., Any], *arguments: Any) -> Any:
    try:
        content = path.read_bytes()
        zipped = content.startswith(b"\x1f\x8b")  # browsers unzip a download and keep its name
        return parser(gzip.decompress(content) if zipped else content, *arguments)
    except Exception as error:  # a damaged pickle raises almost anything
        raise InputError(f"{path} is damaged ({error}); replace or delete it") from None


def _read_idx(source: Source, images_file: Path, labels_file: Path) -> tuple[Any, Any]:
    images, labels = _parse(images_file, _idx_array, 3), _parse(labels_file, _idx_array, 1)
    if len(images) != len(labels) or labels.max() >= len(source.classes):
        raise InputError(f"{labels_file} does not hold the labels of {images_file}")
    return images, labels


def _idx_array(content: bytes, rank: int) -> NDArray[np.uint8]:
    if content[:4] != bytes([0, 0, 8, rank]):
        raise ValueError("it is not an idx file")
    shape = np.frombuffer(content, ">u4", count=rank, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape)


def _cifar_batch(content: bytes, labels_key: str) -> tuple[Any, Any]:
    batch = _unpickle(content)
    return batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), batch[labels_key]


def _unpickle(content: bytes) -> Any:
    return _ArrayUnpickler(io.BytesIO(content), encoding="latin1").load()


class _ArrayUnpickler(pickle.Unpickler):
    """Builds NumPy arrays and plain values only, so that a data file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        numpy = module.partition(".")[0] == "numpy"
        if numpy and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")
