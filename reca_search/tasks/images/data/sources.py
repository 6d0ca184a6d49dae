"""Finds the files of a named data set, wherever the user or torchvision put them."""

from pathlib import Path

from reca_search.cache import Notify, cache_root, data_root, fill, version_of, writing_to
from reca_search.errors import InputError
from reca_search.settings import match
from reca_search.tasks.images.data.folders.reading import read_published_folder
from reca_search.tasks.images.data.published.download import download, file_name, unpack
from reca_search.tasks.images.data.published.formats import read_cifar, read_digits, read_idx
from reca_search.tasks.images.data.raw import RawDataset
from reca_search.tasks.images.data.registry import SOURCES, Source


def needs_download(dataset: str) -> bool:
    """Whether `dataset` is a registered name whose files are not on this machine."""
    source = SOURCES.get(dataset)
    if source is None or not source.downloads:
        return False
    return not (_archive(source, _places(source)) or _unpacked(source, _places(source)))


def _places(source: Source) -> list[Path]:
    return [data_root() / source.name, data_root()]


def find_named(dataset: str, progress: Notify) -> RawDataset:
    """The files of a named data set, which is downloaded if it is nowhere."""
    source = SOURCES[match(dataset, SOURCES, "data set")]
    if source.layout == "digits":
        return read_digits(source)
    places = _places(source)
    if raw := _unpacked(source, places):
        return raw

    # An archive is unpacked into the cache, since the data folder may be read-only.
    store = cache_root() / "unpacked" / source.name
    with writing_to(store, progress):
        archive = _archive(source, places)
        if archive is None:
            download(source, places[0], progress)
            archive = _archive(source, places)
    if archive:
        fill(store, version_of([archive]), lambda: unpack(archive, store, progress), progress)
        places = [store]
    if raw := _unpacked(source, places):
        return raw
    raise InputError(f"{archive} does not hold {source.name}; replace or delete it")


def _unpacked(source: Source, places: list[Path]) -> RawDataset | None:
    """The data set as class folders in the first place, or as published in any."""
    own = places[0]
    if any(path.is_dir() for path in own.glob("[Tt][Rr][Aa][Ii][Nn]/[!.]*")):
        return read_published_folder(own, source)
    read = {"idx": read_idx, "cifar": read_cifar, "folders": _read_images}[source.layout]
    folders = [own, *(place / source.folder for place in places)]
    return next(filter(None, (read(folder, source) for folder in folders)), None)


def _read_images(folder: Path, source: Source) -> RawDataset | None:
    return read_published_folder(folder, source) if (folder / "train").is_dir() else None


def _archive(source: Source, places: list[Path]) -> Path | None:
    names = [
        name for name in map(file_name, source.downloads) if name.endswith((".zip", ".tar.gz"))
    ]
    return next((place / n for place in places for n in names if (place / n).is_file()), None)
