"""Finds the user's own modules that a file imports, without running it."""

import ast
import glob
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from reca_search.errors import InputError
from reca_search.user_code.search_path import added_folders, python_path

SITE_FOLDERS = {"site-packages", "dist-packages"}


def is_installed(name: str) -> bool:
    """Whether a top-level module is Python's or a library's, which no file of a user's hides."""
    if name in sys.stdlib_module_names or name == "reca_search":
        return True
    spec = PathFinder.find_spec(
        name, [each for each in sys.path if Path(each).name in SITE_FOLDERS]
    )
    return spec is not None and spec.origin is not None


def find_files(entry: Path, base: Path) -> tuple[Path, dict[str, Path]]:
    """The import root of `entry`, and every file of the user's that it needs, itself included.

    Imports are looked for beside it, then upwards as far as its package or the project in `base`
    reaches. The root is the nearest folder from which all of them can be found, and the files go
    by their paths within it. One that only `sys.path` leads to goes as if it lay beside `entry`.
    """
    outside_package = next(
        (each for each in entry.parents if not (each / "__init__.py").is_file()), entry.parent
    )
    limits = (outside_package, base, Path.cwd())
    highest = max(index for index, each in enumerate(entry.parents) if each in limits)
    folders = entry.parents[: highest + 1]
    homes, doubt = _reachable(entry, folders)
    if doubt:
        raise InputError(doubt)
    depth = next(n for n in range(highest + 1) if _reachable(entry, folders[: n + 1])[0] == homes)
    root = folders[depth]
    places = {
        entry.parent / file.relative_to(home) if home else file: file
        for file, home in homes.items()
    }
    return root, {place.relative_to(root).as_posix(): places[place] for place in sorted(places)}


def _reachable(entry: Path, folders: Sequence[Path]) -> tuple[dict[Path, Path | None], str]:
    """Each file, with its folder of `sys.path` if it needs one; and why some may be missing."""
    homes: dict[Path, Path | None] = {}
    added, editors, absent = python_path(), [], []

    def visit(file: Path, home: Path | None) -> None:
        homes[file] = home
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError):
            return  # running it will say so, with the line
        for folder in added_folders(file, tree):
            if folder:
                added.append(folder)
            else:
                editors.append(file)
        for level, pattern in _imports(tree):
            parts, start = pattern.split("."), home or folders[-1]
            if level > len(file.relative_to(start).parts) or (not level and is_installed(parts[0])):
                continue
            if level:
                parts[:0] = map(glob.escape, file.parents[level - 1].relative_to(start).parts)
            elif holders := [each for each in (*folders, *added) if _holds(each, parts[0])]:
                start = holders[0]
            else:
                absent.append(parts[0])
            for each in _files_run_by(start, parts):
                if each not in homes:
                    visit(each, None if start in folders else start)

    visit(entry, None)
    if not (editors and absent):
        return homes, ""
    return homes, (
        f"{editors[0]} adds a folder to sys.path that only running it can tell, so the code of "
        f"`{absent[0]}` cannot be stored. Write the folder out, as text or from `__file__`, or put "
        "it in PYTHONPATH"
    )


def _holds(folder: Path, name: str) -> bool:
    return any(folder.glob(f"{name}.py")) or any(folder.glob(f"{name}/"))


def _files_run_by(folder: Path, parts: list[str]) -> Iterator[Path]:
    """The files that importing a module runs: its own, and those of its packages."""
    for end in range(1, len(parts) + 1):
        for ending in (".py", "/__init__.py"):
            yield from filter(Path.is_file, folder.glob("/".join(parts[:end]) + ending))


def _imports(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """Each import's number of leading dots and its name, with * for what only running can tell."""
    importers = {"import_module", "__import__"}
    for node in ast.walk(tree):
        if isinstance(node, ast.alias) and node.name == "import_module" and node.asname:
            importers.add(node.asname)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, each.name) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            for each in node.names:
                yield node.level, f"{node.module}.{each.name}" if node.module else each.name
        elif isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] in importers:
            given = [*node.args, *(each.value for each in node.keywords)]
            name, package = [*map(_pattern, given), "*", "*"][:2]
            if name.startswith(".") and "*" not in package:
                name = package + name
            level = len(name) - len(name.lstrip("."))
            if all(part.replace("*", "x").isidentifier() for part in name[level:].split(".")):
                yield level, name[level:]


def _pattern(node: ast.expr) -> str:
    """A computed module name as a glob pattern. The file's own package is a leading dot."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=parts):
            pieces = list(parts)
        case ast.BinOp(op=ast.Add()):
            pieces = [node.left, node.right]
        case ast.FormattedValue(value=value):
            return _pattern(value)
        case ast.Name(id="__name__" | "__package__"):
            return ""
        case _:
            return "*"
    return re.sub(r"\*+", "*", "".join(map(_pattern, pieces)))
