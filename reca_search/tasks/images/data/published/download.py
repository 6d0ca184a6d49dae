"""Fetches and unpacks a published data set. A file appears whole and checked, or not at all."""

import hashlib
import shutil
import tarfile
import zipfile
import zlib
from functools import partial
from pathlib import Path

from reca_search import files
from reca_search.cache import Notify
from reca_search.errors import InputError
from reca_search.tasks.images.data.registry import Source

TIMEOUT_SECONDS = 30
RETRIES = 6
REPORT_BYTES = 20_000_000


def download(source: Source, folder: Path, progress: Notify) -> None:
    """Fetch those of the source's files that `folder` lacks."""
    from gdown.exceptions import DownloadError  # slow to import, and seldom needed

    for address, md5 in source.downloads.items():
        target = folder / Path(address).name
        try:
            if not target.exists():
                _fetch(address, md5, target, progress)
        except (OSError, DownloadError) as error:
            raise InputError(
                f"{source.name} could not be downloaded: {error}. Put these files in {folder} by "
                f"hand, or set RECA_SEARCH_DATA to a folder that holds the data set, or run again "
                f"to resume: {' '.join(source.downloads)}"
            ) from None


def _fetch(address: str, md5: str, target: Path, progress: Notify) -> None:
    import gdown

    progress(f"Downloading {address}")
    unchecked = target.parent / ".downloading" / target.name
    unchecked.parent.mkdir(parents=True, exist_ok=True)
    reported = 0

    def report(received: int, total: int | None) -> None:
        nonlocal reported
        if received >= reported + REPORT_BYTES:
            reported = received
            progress(f"Downloading {target.name}: {received / 1e6:.0f} MB")

    fetch = partial(
        gdown.download,
        address,
        str(unchecked),
        quiet=True,
        progress=report,
        use_cookies=False,
        user_agent="reca-search",
        resume=True,
        retries=RETRIES,
        timeout=TIMEOUT_SECONDS,
    )
    try:
        fetch()
    except gdown.exceptions.DownloadError as error:
        if error.__cause__:  # the network failed, so what has arrived is kept for the next run
            raise
        # The server cannot resume.
        for part in unchecked.parent.iterdir():
            part.unlink()
        fetch()
    content = unchecked.read_bytes()
    shutil.rmtree(unchecked.parent)
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != md5:
        raise OSError(f"{target.name} arrived cut off or changed")
    files.write(target, content)


def unpack(archive: Path, target: Path, progress: Notify) -> None:
    """Make `target` the folder of the archive's contents."""
    progress(f"Unpacking {archive.name}")
    shutil.rmtree(target)
    try:
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(target)
            return
        # File by file, because `extractall` cannot be kept inside `target` before Python 3.11.4.
        with tarfile.open(archive) as tarred:
            for member in tarred:
                path = (target / member.name).resolve()
                if not path.is_relative_to(target.resolve()):
                    raise tarfile.TarError(f"{member.name} lies outside it")
                if member.isfile() and (content := tarred.extractfile(member)):
                    files.write(path, content.read())
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error) as error:
        raise InputError(f"{archive} is damaged ({error}); replace or delete it") from None
