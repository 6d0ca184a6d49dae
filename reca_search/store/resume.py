"""Takes a folder for a study: a new one, or one that holds the same study so far."""

import ast
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from reca_search import files, plugins
from reca_search.config.parsing import parse
from reca_search.config.resolved import resolved, to_yaml
from reca_search.config.study import Study
from reca_search.errors import InputError
from reca_search.store.conflicts import conflicts, departures
from reca_search.store.folder import RUNS, StudyFolder
from reca_search.store.records import Manifest, Trial
from reca_search.store.trials import read_trials
from reca_search.tasks.images.data.records import Dataset

_LOCK = ".lock"
_WAY_FORWARD = "Give another --out or name to keep both, or --overwrite to delete the stored study"


def default_folder(study: Study) -> Path:
    """`runs/<name>`, whatever characters the name has."""
    return RUNS / re.sub(r'[<>:"/\\|?*]|^\.', "_", study.name)


@contextmanager
def locked(path: Path) -> Iterator[StudyFolder]:
    """Be the only driver of the study in `path`, which must hold a study or nothing."""
    folder, lock = StudyFolder(path), FileLock(path / _LOCK)
    if path.is_file():
        raise InputError(f"{path} is a file; give a folder for the study")
    if folder.study_file.exists():
        StudyFolder.open(path)
    elif any(not entry.name.startswith(".") for entry in path.glob("*")):
        raise InputError(f"{path} holds other files and no study; give a new or empty folder")
    try:
        path.mkdir(parents=True, exist_ok=True)
        held = lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"another process is running the study in {path}") from None
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from None
    with held:
        for leftover in path.rglob(f".*{files.PARTIAL}*"):
            with suppress(FileNotFoundError):
                leftover.unlink()
        yield folder


def clear(folder: StudyFolder) -> None:
    """Delete the study's own files, and leave any that the user put beside them."""
    # What depends on the database goes first, so that a kill here leaves no stale part behind.
    for name in ("finals", "trials"):
        if (folder.path / name).exists():
            shutil.rmtree(folder.path / name)
    for name in ("summary.json", "report.html", "optuna.db", "optuna.db-journal", "manifest.json"):
        (folder.path / name).unlink(missing_ok=True)
    for name in ("code", "tables", "figures"):
        shutil.rmtree(folder.path / name, ignore_errors=True)


def _changed_code(
    folder: StudyFolder, study: Study, code: Mapping[str, bytes], trained: Sequence[Trial]
) -> list[str]:
    """The user's files that differ from those with which stored trials trained.

    A file that only failed trials used may be mended.
    """
    names = {name for t in trained for name in (t.config.activation.family, t.config.model.name)}
    used = {plugins.split(name)[0].as_posix() for name in names if plugins.is_reference(name)}
    if used:
        used |= code.keys() - study.files.keys()  # any of them may have imported these
    return [
        f"{name.removeprefix('code/')}: its code differs"
        for name in sorted(used & code.keys())
        if (stored := folder.path / name).exists()
        and _meaning(stored.read_bytes()) != _meaning(code[name])
    ]


def _meaning(source: bytes) -> str | bytes:
    """The code without its comments, layout and line ends."""
    try:
        return ast.dump(ast.parse(source))
    except (SyntaxError, ValueError):
        return source


def _changed_study(folder: StudyFolder, study: Study, same_data: bool) -> list[str]:
    new = resolved(study)
    old, _ = parse(folder.study_file.read_bytes(), str(folder.study_file), numbered=True)
    try:
        return conflicts(old, new, same_data)
    except (LookupError, TypeError, AttributeError):
        raise InputError(
            f"{folder.study_file} no longer has every key as reca-search wrote it, so it cannot "
            "say what the stored trials share. Restore it, and change only its values"
        ) from None


def stored_trials(
    folder: StudyFolder, study: Study, dataset: Dataset, code: Mapping[str, bytes]
) -> list[Trial]:
    """The trials on which `study` builds. Refuses a folder whose trials belong to another study."""
    trials = read_trials(folder.database)
    if not trials:
        if (folder.path / "trials").exists() or (folder.path / "finals").exists():
            raise InputError(
                f"{folder.path} holds runs, but their optuna.db is gone\n{_WAY_FORWARD}"
            )
        return []
    manifest = folder.read_manifest()
    trained = [
        trial for trial in trials if (trial.curve or trial.diverged) and trial.state != "FAIL"
    ]
    changes = _changed_study(folder, study, manifest.data.describes(dataset))
    changes = changes or departures(manifest, trials[0], study)
    changes += _changed_code(folder, study, code, trained)
    if changes:
        listed = "".join(f"\n  {change}" for change in changes)
        raise InputError(f"{folder.path} holds a study that differs in{listed}\n{_WAY_FORWARD}")
    return trials


def record(
    folder: StudyFolder, study: Study, manifest: Manifest, code: Mapping[str, bytes]
) -> None:
    """Write down what the study is, before any trial depends on it."""
    files.write(folder.study_file, to_yaml(study))
    folder.write_manifest(manifest)
    for name, content in code.items():
        files.write(folder.path / name, content)
