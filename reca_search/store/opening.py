"""Finds a study's folder, tells its format, and locks it for the one process that may train."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from reca_search import files
from reca_search.config.reading import read_study
from reca_search.config.study import FORMAT, Study, StudySource
from reca_search.errors import InputError
from reca_search.settings import user_path
from reca_search.store import ledger
from reca_search.store.folder import StudyFolder
from reca_search.store.format_1 import Format1Folder

RUNS = Path("runs")  # where studies go unless told otherwise


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _stored_folder(path: Path) -> StudyFolder | None:
    """The study in `path`, if reca-search wrote one there. A copied study.yaml is not enough."""
    folder = StudyFolder(path)
    manifest = _content(folder.manifest)
    if not (path / ledger.FILE_NAME).exists() and b'"environments"' not in manifest:
        return None
    stated = re.findall(rb'^ "format": (\d+)', manifest, re.MULTILINE)
    stated += re.findall(rb"^format: (\d+)", _content(folder.study_file), re.MULTILINE)
    newest = max(map(int, stated), default=FORMAT)
    if newest > FORMAT:
        raise InputError(
            f"{path} has format {newest}, from a newer reca-search; "
            f"this one reads up to format {FORMAT}. Upgrade reca-search to open it"
        )
    return (
        Format1Folder(path)
        if b'"log_scaled"' in manifest and b'"searched"' not in manifest
        else folder
    )


def open_folder(path: str | Path) -> StudyFolder:
    """An existing study's folder, in any format that this version reads."""
    if folder := _stored_folder(user_path(path)):
        return folder
    likely = RUNS / user_path(path).stem
    hint = f" (did you mean {likely}?)" if _stored_folder(likely) else ""
    raise InputError(f"{path} is not a study folder: it has no manifest.json of ours{hint}")


def read_for_folder(
    source: StudySource,
    overrides: Mapping[str, Any] | None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> tuple[Study, Path]:
    """The study, under the defaults of the stored one that it would extend, and its folder.

    That is `out`, or else `runs/<name>`, whatever characters the name has.
    """
    study = read_study(source, overrides)
    path = user_path(out) if out else RUNS / re.sub(r'[<>:"/\\|?*]|^\.', "_", study.name)
    if not overwrite and (folder := _stored_folder(path)) and folder.manifest.exists():
        study = read_study(source, overrides, folder.read_manifest().defaults)
    return study, path


@contextmanager
def locked(path: Path) -> Iterator[StudyFolder]:
    """Be the only driver of the study in `path`, which must hold a study or nothing."""
    if path.is_file():
        raise InputError(f"{path} is a file; give a folder for the study")
    if not _stored_folder(path) and any(not each.name.startswith(".") for each in path.glob("*")):
        raise InputError(f"{path} holds other files and no study; give a new or empty folder")
    try:
        path.mkdir(parents=True, exist_ok=True)
        held = FileLock(path / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another process is running the study in {path}") from None
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from None
    with held:
        for leftover in path.rglob(f".*.{'[0-9a-f]' * 8}{files.PARTIAL}*"):
            leftover.unlink(missing_ok=True)
        yield _stored_folder(path) or StudyFolder(path)
