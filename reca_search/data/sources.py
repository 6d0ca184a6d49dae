"""Finds the files of a named data set or a folder."""

from reca_search.data.arrays import read_digits
from reca_search.data.locations import Progress
from reca_search.data.origin import Origin
from reca_search.data.registry import SOURCES


def find_origin(dataset: str, progress: Progress) -> Origin:
    """The files of `dataset`."""
    return read_digits(SOURCES[dataset])
