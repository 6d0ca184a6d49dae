"""Finds the images in a folder, among whatever else cameras and desktops leave there."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field

from reca_search.errors import InputError
from reca_search.tasks.images.data import pictures

_CLUTTER = frozenset(
    {
        "__macosx",
        "__pycache__",
        "@eadir",
        "$recycle.bin",
        "desktop.ini",
        "ehthumbs.db",
        "icon\r",
        "lost+found",
        "system volume information",
        "thumbs.db",
    }
)
_IMAGES = pictures.COMMON_SUFFIXES | pictures.UNREADABLE_SUFFIXES
# These often lie beside every image, and opening each to find out would be slow.
_SIDECARS = frozenset(["aae", "csv", "identifier", "json", "md", "mov", "mp4", "txt", "xml", "xmp"])


@dataclass
class Listing:
    """A folder's own images and other files, and its subfolders."""

    path: str
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    folders: list["Listing"] = field(default_factory=list)

    @property
    def name(self) -> str:
        """As it reads, whichever system wrote it: macOS stores accents as separate characters."""
        stored = os.fsencode(self.path.rpartition(os.sep)[2])
        return unicodedata.normalize("NFC", stored.decode(errors="replace"))

    def walk(self) -> Iterator["Listing"]:
        yield self
        for folder in self.folders:
            yield from folder.walk()

    def filled(self) -> list["Listing"]:
        """Its subfolders that hold an image at any depth."""
        return [folder for folder in self.folders if any(each.images for each in folder.walk())]

    def all_images(self) -> list[str]:
        """Its images at any depth."""
        return [image for folder in self.walk() for image in folder.images]


def list_folder(path: str) -> Listing:
    """Everything under `path` but hidden files and systems' clutter. Links are followed."""
    listing = Listing(path)
    with os.scandir(path) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
                continue
            suffix = pictures.suffix_of(entry.name)
            if entry.is_dir():
                listing.folders.append(list_folder(entry.path))
            elif not entry.is_file():
                raise InputError(f"{entry.path} is a broken link or not a regular file")
            elif suffix in _IMAGES or (suffix not in _SIDECARS and pictures.is_picture(entry.path)):
                listing.images.append(entry.path)
            else:
                listing.others.append(entry.path)
    return listing
