"""Users' own classes and functions, named as `file.py:name`."""

import hashlib
import importlib.util
import inspect
import math
import os
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from reca_search.errors import InputError
from reca_search.settings import Choice, Number, Setting, user_path
from reca_search.user_code.tracebacks import describe_error, user_folders

_imported: dict[Path, dict[str, Path]] = {}
_appended: list[str] = []  # to sys.path


def is_reference(name: str) -> bool:
    """Whether `name` points into a user's file."""
    return ".py:" in name


def split(reference: str) -> tuple[Path, str]:
    """The file and the name in it."""
    file, _, name = reference.rpartition(":")
    return user_path(file), name


def imported_from(folder: Path) -> dict[str, Path]:
    """The files of the modules that users' files have imported from `folder`, by module name."""
    found = _imported.setdefault(folder, {})
    for name, module in list(sys.modules.items()):
        source = getattr(module, "__dict__", {}).get("__file__")
        stem = os.path.join(folder, *name.split("."))  # noqa: PTH118 (there are thousands)
        ours = name.partition(".")[0] == __package__
        if source in (f"{stem}.py", f"{stem}{os.sep}__init__.py") and not ours:
            found[name] = Path(source)
    return found


def _import_from(folder: Path) -> None:
    """Make `import layers` mean the module in this folder, not one beside an earlier file."""
    others = [each for each in _imported if each != folder]
    for name in {name for other in others for name in imported_from(other)}:
        top = folder / name.partition(".")[0]
        if top.is_dir() or top.with_suffix(".py").exists():
            sys.modules.pop(name, None)
    _imported.setdefault(folder, {})
    user_folders.add(folder)
    # After the installed packages, so that a file of the user's never hides one of those.
    ordered = [str(each) for each in (folder, *others)]
    sys.path[:] = [entry for entry in sys.path if entry not in _appended]
    _appended[:] = [entry for entry in ordered if entry not in sys.path]
    sys.path += _appended


def load(reference: str) -> Callable[..., Any]:
    """Import the file, once per version of it, and return what it defines under the name.

    The file can import the modules that lie beside it.
    """
    file, name = split(reference)
    if not file.is_file():
        raise InputError(f"there is no file {file}")
    file = file.resolve()
    source = file.read_bytes()
    module_name = "reca_plugin_" + hashlib.sha256(bytes(file) + source).hexdigest()[:16]
    if module_name not in sys.modules:
        module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(module_name, None))
        module.__file__ = str(file)
        _import_from(file.parent)
        sys.modules[module_name] = module
        try:
            exec(compile(source, file, "exec"), vars(module))
        except Exception as error:
            del sys.modules[module_name]
            raise InputError(f"{file} failed to import: {describe_error(error)}") from error
    found: Callable[..., Any] | None = getattr(sys.modules[module_name], name, None)
    if not callable(found):
        raise InputError(f"{file} defines no class or function named {name!r}")
    if hasattr(found, "forward") and not inspect.isclass(found):
        raise InputError(f"{name} in {file} is built already; name its class, or a function")
    return found


def settings_of(
    target: Callable[..., Any], supplied: Collection[str], advice: str
) -> dict[str, Setting]:
    """The searchable settings: each argument with a plain default that we do not supply.

    `advice` says what else an argument without a default could be.
    """
    settings: dict[str, Setting] = {}
    for name, argument in inspect.signature(target).parameters.items():
        default = argument.default
        if name in supplied or argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            continue
        if default is argument.empty:
            raise InputError(
                f"its argument `{name}` has no default. With one, such as {name}=1.0, it is a "
                f"setting that the study can fix or search. {advice}"
            )
        if isinstance(default, bool):
            settings[name] = Choice(default, (False, True))
        elif isinstance(default, int | float) and math.isfinite(default):
            whole = isinstance(default, int) and argument.annotation not in (float, "float")
            why = f"as its default is {default}, not {default}.0" if whole else ""
            settings[name] = Number(default, integer=whole, why=why)
        elif isinstance(default, str):
            settings[name] = Choice(default)
    return settings
