"""Snapshots of users' files. Code runs from these, so an edit during a study changes nothing."""

import posixpath
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reca_search.errors import InputError
from reca_search.settings import quoted, user_path
from reca_search.user_code.digest import code_digest
from reca_search.user_code.imports import SITE_FOLDERS, find_files
from reca_search.user_code.reference import LIBRARIES, CodeReference
from reca_search.user_code.tracebacks import user_files

Target = Callable[..., Any]


@dataclass(frozen=True)
class Sources:
    """Files by their posix paths within `root`, the folder where the originals lay."""

    files: Mapping[str, bytes]
    root: Path | None = None
    elsewhere: Mapping[str, Path] = field(default_factory=dict)  # those found by `sys.path`
    pickled: bytes | None = None  # of code that no file holds. It is sent, but never stored


# By digest: the entry file with its snapshot, and the objects that were given in place of a name.
_snapshots: dict[str, tuple[str, Sources]] = {}
live_objects: dict[str, Target] = {}
_by_live_name: dict[str, CodeReference] = {}


def read_code(target: str | Target, base: Path = Path()) -> CodeReference:
    """Take a snapshot of `file.py:name`, relative to `base`, or of a live class or function."""
    if not isinstance(target, str):
        return _read_live(target)
    if target in _by_live_name:
        return _by_live_name[target]
    library, _, name = target.partition(":")
    if library in LIBRARIES:
        return _remember(library, name.strip(), Sources({}))
    path, _, name = target.rpartition(":")
    file = (base / user_path(path)).resolve()
    if not file.is_file():
        raise InputError(f"there is no file {file}")
    reference = _read_file(file, name.strip(), base.resolve())
    live_objects.pop(reference.digest, None)
    return reference


def name_in_study(target: Target) -> str:
    """What stands for a live class or function in a study that is given from Python."""
    reference = _read_live(target)
    if reference.digest not in _snapshots:
        from reca_search.user_code.live import freeze

        name = re.sub(r"\W", "", reference.name)
        stub, pickled = freeze(target, name)
        reference = _remember("notebook.py", name, Sources({"notebook.py": stub}, pickled=pickled))
        live_objects[reference.digest] = target
    elif root := sources_of(reference).root:
        return f"{root}/{reference}"
    _by_live_name[f"{reference.digest[:8]}/{reference}"] = reference
    return f"{reference.digest[:8]}/{reference}"


def sources_of(reference: CodeReference) -> Sources:
    """The files that `reference` needs, with the entry under `reference.file`."""
    if reference.digest not in _snapshots:
        raise InputError(f"the code of {reference} has not been read; name it by its file")
    entry, sources = _snapshots[reference.digest]
    if entry == reference.file:
        return sources

    def moved(path: str) -> str:
        """Equal code may have been read under another name."""
        beside = posixpath.relpath(f"/{path}", posixpath.dirname(f"/{entry}"))
        return posixpath.normpath(posixpath.join(posixpath.dirname(reference.file), beside))

    files = {reference.file if k == entry else moved(k): v for k, v in sources.files.items()}
    return Sources(files, sources.root, {moved(k): v for k, v in sources.elsewhere.items()})


def provide(reference: CodeReference, sources: Sources) -> None:
    """Make a snapshot that was stored, or taken by another process, known in this one."""
    if code_digest(reference.file, reference.name, sources.files) != reference.digest:
        raise InputError(f"the stored code of {reference} has been changed, or is incomplete")
    if sources.root or sources.pickled or reference.digest not in _snapshots:
        _snapshots[reference.digest] = reference.file, sources
    live_objects.pop(reference.digest, None)


def _read_file(file: Path, name: str, base: Path) -> CodeReference:
    try:
        root, paths = find_files(file, base)
        files = {key: path.read_bytes() for key, path in paths.items()}
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    elsewhere = {key: path for key, path in paths.items() if path != root / key}
    return _remember(file.relative_to(root).as_posix(), name, Sources(files, root, elsewhere))


def _remember(file: str, name: str, sources: Sources) -> CodeReference:
    reference = CodeReference(file, name, code_digest(file, name, sources.files))
    _snapshots[reference.digest] = file, sources
    return reference


def _read_live(target: Target) -> CodeReference:
    if not callable(target):
        raise InputError(f"{quoted(target)} is not allowed; expected a name, a class or a function")
    named = getattr(target, "func", target)  # of a functools.partial
    name = getattr(named, "__name__", type(named).__name__)
    module = getattr(named, "__module__", None) or "__main__"
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    package = getattr(sys.modules.get(module.partition(".")[0]), "__file__", None) or ""
    installed = module.startswith("reca_search.") or bool(SITE_FOLDERS & {*Path(package).parts})
    importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is target
    short = f"{module.rpartition('.')[2]}.py"
    reference = CodeReference(short, name, code_digest(short, f"{name} at {id(target)}", {}))
    if importable and installed:
        source = f"from {module} import {name}\n".encode()
        reference = _remember(short, name, Sources({short: source}))
    elif importable and file.suffix == ".py" and file.is_file():
        # The folder from which Python imported it.
        base = file.resolve().parents[: module.count(".") + 1][-1]
        with suppress(InputError):  # it runs here all the same, and only a study must store it
            reference = _read_file(file.resolve(), name, base)
    if not installed:
        user_files.add(str(file))
    live_objects[reference.digest] = target
    return reference
