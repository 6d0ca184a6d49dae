"""Data sets published as arrays: scikit-learn's digits, MNIST's idx files and CIFAR's batches."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from reca_search.data.origin import Images, Origin
from reca_search.data.registry import Source

# (image, height, width, channel), and the labels.
Labelled = tuple[NDArray[np.uint8], Sequence[int]]


def read_digits(source: Source) -> Origin:
    """The digits that come with scikit-learn, which have no official test split."""

    def read(size: int | None) -> Images:
        from sklearn.datasets import load_digits  # slow, and not needed with a warm cache

        digits = load_digits()
        images = np.round(digits.images * 255 / 16).astype(np.uint8)[..., None]
        return Images(
            source.classes,
            (8, 8, 1),
            digits.target.tolist(),
            [False] * len(images),
            (i.tobytes() for i in images),
        )

    return Origin(source.name, "embedded", read, source)
