"""Where data sets and their decoded copies are kept."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from reca_search import files
from reca_search.errors import StudyError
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
            for leftover in folder.glob(f".*{files.PARTIAL}"):
                leftover.unlink()
            yield
    except OSError as error:
        raise StudyError(
            f"the data cache cannot be filled: {error}. "
            "Make room, or set RECA_SEARCH_CACHE to a folder that can be written to"
        ) from error


def fill(folder: Path, version: str, write: Callable[[], None], progress: Notify) -> None:
    """Call `write` to fill `folder`, unless it holds this `version` and is untouched since."""
    record = folder.with_name(f"{folder.name}.version")

    def state() -> bytes:
        paths = (f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
        return f"{version} {version_of(sorted(paths))}".encode()

    with writing_to(folder, progress):
        if not record.is_file() or record.read_bytes() != state():
            write()
            files.write(record, state())


def version_of(paths: Iterable[str | os.PathLike[str]]) -> str:
    """A mark of the files' state, without reading them.

    The change time is in it because copying tools restore the modification time.
    """
    mark = hashlib.sha256()
    for path in paths:
        stat = os.stat(path)  # noqa: PTH116  (a Path for each of 100,000 images triples the time)
        mark.update(os.fsencode(f"{path} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}\0"))
    return mark.hexdigest()[:16]


def digest_of(*values: object) -> str:
    """A name for the cache's folder for these plain values."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]
