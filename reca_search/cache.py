"""Where data sets and their decoded copies are kept."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from reca_search.errors import StudyError
from reca_search.files import PARTIAL
from reca_search.settings import user_path

Notify = Callable[[str], None]


def data_root() -> Path:
    """The folder of the named data sets. It may be read-only."""
    return _root("RECA_SEARCH_DATA", "data")


def cache_root() -> Path:
    """The folder of everything that can be computed again."""
    return _root("RECA_SEARCH_CACHE", "cache")


def _root(variable: str, default: str) -> Path:
    given = os.environ.get(variable) or platformdirs.user_cache_path("reca-search") / default
    return user_path(given).absolute()


@contextmanager
def writing_to(folder: Path, progress: Notify) -> Iterator[None]:
    """Be the only process that writes to `folder`, rid of what a killed one left half done."""
    lock = FileLock(folder.with_name(f"{folder.name}.lock"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            progress("Waiting for another process that prepares the same data")
            held = lock.acquire()
        with held:
            for leftover in folder.glob(f".*{PARTIAL}"):
                leftover.unlink()
            yield
    except OSError as error:
        raise StudyError(
            f"the data cache cannot be filled: {error}. "
            "Make room, or set RECA_SEARCH_CACHE to a folder that can be written to"
        ) from error
