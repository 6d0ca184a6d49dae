"""Finds the images in a folder, among whatever else cameras and desktops leave there."""

import os
import unicodedata
from typing import NamedTuple

from reca_search.errors import InputError
from reca_search.tasks.images.data import pictures

_CLUTTER = {"__macosx", "icon\r", "__pycache__", "@eadir", "lost+found"}
_CLUTTER |= {"$recycle.bin", "desktop.ini", "ehthumbs.db", "system volume information", "thumbs.db"}
_IMAGES = pictures.COMMON_SUFFIXES | pictures.UNREADABLE_SUFFIXES
# These often lie beside every image, and opening each to find out would be slow.
_SIDECARS = {"aae", "csv", "identifier", "json", "md", "mov", "mp4", "txt", "xml", "xmp"}


class Listing(NamedTuple):
    """A folder's own images, and its subfolders."""

    path: str
    name: str
    images: list[str]
    folders: list["Listing"]  # those that hold an image at any depth
    empty: list[str]  # the rest


def list_folder(path: str, others: list[str]) -> Listing:
    """The images under `path`, following links. Other files but clutter are added to `others`."""
    # As it reads, whichever system wrote it: macOS stores accents as separate characters.
    name = os.fsencode(path.rpartition(os.sep)[2]).decode(errors="replace")
    listing = Listing(path, unicodedata.normalize("NFC", name), [], [], [])
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
            continue
        suffix = pictures.suffix_of(entry.name)
        if entry.is_dir():
            inner = list_folder(entry.path, others)
            if inner.images or inner.folders:
                listing.folders.append(inner)
            else:
                listing.empty.append(inner.path)
        elif not entry.is_file():
            raise InputError(f"{entry.path} is a broken link or not a regular file")
        elif suffix in _IMAGES or (suffix not in _SIDECARS and pictures.is_picture(entry.path)):
            listing.images.append(entry.path)
        else:
            others.append(entry.path)
    return listing
