"""The folders that a user's file adds to `sys.path`, found without running it."""

import ast
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

_EDITS = ("sys.path.insert", "sys.path.append", "sys.path.extend", "site.addsitedir")
_JOINING = ("Path", "str", "fspath", "as_posix", "join", "joinpath", "normpath")
_MODULES = ("os", "os.path", "osp", "path", "pathlib", "Path", "pathlib.Path")
_RESOLVING = ("abspath", "realpath", "resolve", "absolute", "expanduser", "getcwd", "cwd")


def python_path() -> list[Path]:
    """The folders in PYTHONPATH, except those into which libraries were installed."""
    folders = [Path(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    return [each.resolve() for each in folders if not any(each.glob("*.dist-info"))]


def added_folders(file: Path, tree: ast.AST) -> Iterator[Path | None]:
    """Each folder, or None for one that only running the file can tell."""
    names: dict[str, ast.expr] = {"__file__": ast.Constant(str(file))}
    added: list[ast.expr] = []
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=function, args=[*_, last]) if ast.unparse(function) in _EDITS:
                added.append(last)
            case ast.Assign(targets=[target]) | ast.AugAssign(target=target):
                names.setdefault(ast.unparse(target), node.value)
                added += [node.value] if ast.unparse(target).startswith("sys.path") else []
    for each in (item for node in added for item in getattr(node, "elts", [node])):
        try:
            yield Path(_evaluate(each, names)).resolve()
        except (LookupError, RecursionError):
            yield None


def _evaluate(node: ast.expr, names: Mapping[str, ast.expr]) -> str:
    """The path that an expression of `os.path` or `pathlib` spells, or a LookupError."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Name(id=name):
            return _evaluate(names[name], names)
        case ast.Attribute(value=path, attr="parent"):
            return str(Path(_evaluate(path, names)).parent)
        case ast.Subscript(ast.Attribute(value=path, attr="parents"), ast.Constant(int(index))):
            return str(Path(_evaluate(path, names)).parents[index])
        case ast.BinOp(left, ast.Add() | ast.Div() as operator, right):
            first, second = _evaluate(left, names), _evaluate(right, names)
            return first + second if isinstance(operator, ast.Add) else str(Path(first, second))
        case ast.Call(func=function, args=arguments):
            owner, _, name = ast.unparse(function).rpartition(".")
            if isinstance(function, ast.Attribute) and owner not in _MODULES:
                arguments = [function.value, *arguments]
            joined = Path(*(_evaluate(each, names) for each in arguments))
            if name in _RESOLVING:
                return str(joined.expanduser().resolve())
            if name in ("dirname", *_JOINING):
                return str(joined.parent if name == "dirname" else joined)
    raise LookupError
