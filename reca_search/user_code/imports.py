"""Finds the user's own modules that a file imports, without running it."""

import ast
import glob
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

SITE_FOLDERS = {"site-packages", "dist-packages"}


def is_installed(name: str) -> bool:
    """Whether a top-level module is Python's or a library's, which no file of a user's hides."""
    if name in sys.stdlib_module_names or name == "reca_search":
        return True
    spec = PathFinder.find_spec(
        name, [each for each in sys.path if Path(each).name in SITE_FOLDERS]
    )
    return spec is not None and spec.origin is not None


def find_files(entry: Path, base: Path) -> tuple[Path, set[Path]]:
    """The import root of `entry`, and every file of the user's that it needs, itself included.

    Imports are looked for beside it, then upwards as far as its package or the project in `base`
    reaches. The root is the nearest folder from which all of them can be found.
    """
    outside_package = next(
        (each for each in entry.parents if not (each / "__init__.py").is_file()), entry.parent
    )
    limits = (outside_package, base, Path.cwd())
    highest = max(index for index, each in enumerate(entry.parents) if each in limits)
    folders = entry.parents[: highest + 1]
    files = _reachable(entry, folders)
    depth = next(n for n in range(len(folders)) if _reachable(entry, folders[: n + 1]) == files)
    return folders[depth], files


def _reachable(entry: Path, folders: Sequence[Path]) -> set[Path]:
    found, waiting = {entry}, [entry]
    while waiting:
        file = waiting.pop()
        for level, pattern in _imports(file):
            new = set(_matching(file, level, pattern.split("."), folders)) - found
            found |= new
            waiting += new
    return found


def _matching(file: Path, level: int, parts: list[str], folders: Sequence[Path]) -> Iterator[Path]:
    """The files that one import in `file` runs: the module's, and those of its packages."""
    root = folders[-1]
    if level:
        if level > len(file.relative_to(root).parts):
            return
        home, parts = (
            root,
            [*map(glob.escape, file.parents[level - 1].relative_to(root).parts), *parts],
        )
    elif is_installed(parts[0]):
        return
    else:
        homes = (
            each
            for each in folders
            if any(each.glob(f"{parts[0]}.py")) or any(each.glob(f"{parts[0]}/"))
        )
        home = next(homes, root)
    for end in range(1, len(parts) + 1):
        path = "/".join(parts[:end])
        yield from filter(
            Path.is_file, [*home.glob(f"{path}.py"), *home.glob(f"{path}/__init__.py")]
        )


def _imports(file: Path) -> Iterator[tuple[int, str]]:
    """Each import's number of leading dots and its name, with * for what only running can tell."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # running it will say so, with the line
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
