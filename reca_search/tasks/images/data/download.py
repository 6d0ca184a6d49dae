"""Fetches and unpacks a published data set. A file appears whole and checked, or not at all."""

import hashlib
import http.client
import shutil
import tarfile
import urllib.request
import zipfile
import zlib
from pathlib import Path

from reca_search import files
from reca_search.cache import Notify
from reca_search.errors import InputError
from reca_search.tasks.images.data.registry import Source

TIMEOUT_SECONDS = 30
REPORT_BYTES = 20 * 2**20


def file_name(address: str) -> str:
    return address.rpartition("/")[2]


def download(source: Source, folder: Path, progress: Notify) -> None:
    """Fetch those of the source's files that `folder` lacks."""
    for address, md5 in source.downloads.items():
        target = folder / file_name(address)
        try:
            if not target.exists():
                _fetch(address, md5, target, progress)
        except (OSError, http.client.HTTPException) as error:
            raise InputError(
                f"{source.name} could not be downloaded: {error}. Put these files in {folder} by "
                f"hand, or set RECA_SEARCH_DATA to a folder that holds the data set: "
                + " ".join(source.downloads)
            ) from None


def _fetch(address: str, md5: str, target: Path, progress: Notify) -> None:
    progress(f"Downloading {address}")
    for leftover in target.parent.glob(f".{target.name}.*{files.PARTIAL}"):
        leftover.unlink()
    checksum = hashlib.md5(usedforsecurity=False)
    with (
        files.replacing(target) as scratch,
        scratch.open("wb") as out,
        urllib.request.urlopen(address, timeout=TIMEOUT_SECONDS) as response,
    ):
        while block := response.read(REPORT_BYTES):
            out.write(block)
            checksum.update(block)
            progress(f"Downloading {target.name}: {out.tell() / 1e6:.0f} MB")
        if checksum.hexdigest() != md5:
            raise OSError(f"{target.name} arrived cut off or changed")


def unpack(archive: Path, target: Path, progress: Notify) -> None:
    """Make `target` the folder of the archive's contents."""
    progress(f"Unpacking {archive.name}")
    scratch = target.with_name(f"{target.name}{files.PARTIAL}")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(scratch)
        else:
            with tarfile.open(archive) as tarred:
                tarred.extractall(scratch, filter="data")
        scratch.replace(target)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error) as error:
        raise InputError(f"{archive} is damaged ({error}); replace or delete it") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
