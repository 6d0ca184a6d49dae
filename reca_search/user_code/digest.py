"""A hash of what code means. Exports store it, so it may never vary with the Python version."""

import ast
import hashlib
import json
import posixpath
from collections.abc import Mapping


def code_digest(file: str, name: str, files: Mapping[str, bytes]) -> str:
    """The digest of `name` in `file`, which is one of `files`, wherever they lie together."""
    meanings = {path: _meaning(source) for path, source in files.items()}
    entry = meanings.pop(file, file)  # a library's network has only its name
    folder = posixpath.dirname(f"/{file}")
    others = {posixpath.relpath(f"/{path}", folder): each for path, each in meanings.items()}
    return hashlib.sha256(json.dumps([name, entry, others], sort_keys=True).encode()).hexdigest()


def _meaning(source: bytes) -> object:
    try:
        return _plain(ast.parse(source))
    except (SyntaxError, ValueError):
        return source.hex()


def _plain(node: object) -> object:
    """A syntax tree as JSON, without empty fields: each version of Python adds some."""
    if isinstance(node, list):
        return [_plain(each) for each in node if not _is_docstring(each)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        # Versions differ in how they split an f-string's text, so it is taken by the character.
        parts = [each.value if isinstance(each, ast.Constant) else [each] for each in node.values]
        return ["f", *(_plain(item) for part in parts for item in part)]  # type: ignore[union-attr]
    if isinstance(node, ast.AST):
        fields = {key: _plain(value) for key, value in ast.iter_fields(node)}
        return [type(node).__name__, {k: v for k, v in fields.items() if v not in (None, [])}]
    return node


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
