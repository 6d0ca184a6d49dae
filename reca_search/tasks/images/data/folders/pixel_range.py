"""The one scale by which a data set's images of over 8 bits become 8-bit images."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from reca_search.errors import InputError
from reca_search.tasks.images.data.folders.pool import map_files
from reca_search.tasks.images.data.pictures import Range, read_values

# Images that span this share of what their files can hold are not stretched.
FULL_SHARE = 0.9


def find_pixel_range(whites: Mapping[str, int]) -> Range | None:
    """The range of these files, less hot pixels; None if it is all that they can hold.

    `whites` has each file's path, with the most that it can hold.
    """
    ranges = []
    for white in set(whites.values()):
        paths = [path for path in whites if whites[path] == white]
        lows, highs, least, most = np.array(list(map_files(_measure, paths))).T
        # An overexposed frame is to the data set what a hot pixel is to its image.
        usual = np.quantile(lows, 0.01, method="higher"), np.quantile(highs, 0.99, method="lower")
        low, high = _range_near(np.concatenate([lows, highs]), *usual)
        if low == high:  # all that the images show is single pixels
            low, high = float(least.min()), float(most.max())
        if high - low < FULL_SHARE * white or least.min() < 0 or most.max() > white:
            ranges.append((low, high if high > low else low + 1))
    if ranges and len(set(whites.values())) > 1:
        examples = " and ".join({white: path for path, white in whites.items()}.values())
        raise InputError(
            f"no one scale fits both floats and whole numbers, as in {examples}; "
            "save all images as one type"
        )
    return ranges[0] if ranges else None


def _measure(path: str) -> tuple[float, float, float, float]:
    """An image's lowest and highest value without its hot and dead pixels, and then with them."""
    values = np.atleast_3d(read_values(path))
    least, most = float(values.min()), float(values.max())
    # Scanners and maps mark "no data" by one negative value far below the rest, such as -32,768.
    if least < 0 and (rest := values[values > least]).size and rest.min() < most:
        values = np.maximum(values, _range_near(values, float(rest.min()), most)[0])
    # A hot pixel differs from its neighbours, so it moves no median of 3 × 3 pixels.
    padded = np.pad(values, ((1, 1), (1, 1), (0, 0)), "reflect")
    step = 1 + max(values.shape) // 256
    medians = np.median(sliding_window_view(padded, (3, 3), (0, 1))[::step, ::step], (-2, -1))
    low, high = _range_near(values, medians.min(), medians.max())
    return low, high, least, most


def _range_near(values: NDArray[Any], low: float, high: float) -> Range:
    """The range of those values that are no further from `low` to `high` than that span is wide."""
    margin = abs(high - low)
    near = values[(values >= min(low, high) - margin) & (values <= max(low, high) + margin)]
    return float(near.min()), float(near.max())
