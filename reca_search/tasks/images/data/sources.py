"""Finds the files of a named data set, wherever the user or torchvision put them."""

from functools import partial
from pathlib import Path

from reca_search.cache import Notify, cache_root, data_root, fill, version_of, writing_to
from reca_search.errors import InputError
from reca_search.tasks.images.data.decoded import Decoded, decode
from reca_search.tasks.images.data.folders.layout import label_folder
from reca_search.tasks.images.data.folders.reading import decode_published_folder
from reca_search.tasks.images.data.published.download import download, unpack
from reca_search.tasks.images.data.published.formats import read_arrays
from reca_search.tasks.images.data.registry import SOURCES, Source


def needs_download(dataset: str) -> bool:
    """Whether `dataset` is a registered name whose files are not on this machine."""
    source = SOURCES.get(dataset)
    return bool(source and source.files and not (_archive(source) or _find(source)))


def decode_named(source: Source, image_size: int | None, progress: Notify) -> Decoded:
    """A named data set, which is downloaded if it is nowhere."""
    paths = (_find(source) or _fetch(source, progress)) if source.files else []
    if paths and paths[0].is_dir():
        return decode_published_folder(label_folder(paths[0].parent), source, image_size, progress)
    side = image_size or source.side
    read = partial(read_arrays, source, paths, side)
    table = decode((source.name, paths, side), version_of(paths), read, progress)
    return table._replace(source=source)


def _fetch(source: Source, progress: Notify) -> list[Path]:
    # An archive is unpacked into the cache, since the data folder may be read-only.
    store = cache_root() / "unpacked" / source.name
    with writing_to(store, progress):
        if not _archive(source):
            download(source, _places(source)[0], progress)
    if archive := _archive(source):
        fill(store, version_of([archive]), lambda: unpack(archive, store, progress), progress)
    if paths := _find(source, [store] if archive else None):
        return paths
    raise InputError(f"{archive} does not hold {source.name}; replace or delete it")


def _places(source: Source) -> list[Path]:
    return [data_root() / source.name, data_root()]


def _find(source: Source, places: list[Path] | None = None) -> list[Path]:
    """A `train/` of class folders in the first place, or all of the source's `files` in any."""
    places = places or _places(source)
    if first := next(filter(Path.is_dir, places[0].glob("[Tt][Rr][Aa][Ii][Nn]/[!.]*")), None):
        return [first.parent]
    for folder in (places[0], *(place / source.folder for place in places)):
        paths = [path for name in source.files if (path := _spelled(folder, name))]
        if len(paths) == len(source.files):
            return paths
    return []


def _spelled(folder: Path, name: str) -> Path | None:
    # The gzipped file first: torchvision leaves a cut-off plain one if it is interrupted.
    spellings = (f"{name}.gz", name, name.replace("-idx", ".idx"))
    return next(filter(Path.exists, map(folder.joinpath, spellings)), None)


def _archive(source: Source) -> Path | None:
    names = [Path(url).name for url in source.downloads if url.endswith((".zip", ".tar.gz"))]
    paths = (place / name for place in _places(source) for name in names)
    return next(filter(Path.is_file, paths), None)
