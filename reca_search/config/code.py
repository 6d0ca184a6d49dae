"""The user's own Python files: which a study needs, and where a stored reference points."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from reca_search import plugins
from reca_search.config.study import Study
from reca_search.errors import InputError
from reca_search.training.records import RunConfig


def collect(study: Study) -> dict[str, bytes]:
    """The files that the study names and those beside them that they imported, by stored path."""
    paths = dict(study.files)
    for file in study.files.values():
        for path in plugins.imported_from(file.parent).values():
            stored = f"code/{path.relative_to(file.parent).as_posix()}"
            if paths.setdefault(stored, path) != path:
                raise InputError(f"{path} and {paths[stored]} have the same name; rename one")
    return {stored: path.read_bytes() for stored, path in paths.items()}


def located(config: RunConfig, locate: Callable[[str], Path]) -> RunConfig:
    """`config` with each `code/file.py:name` pointing to where `locate` finds that file."""

    def place(name: str) -> str:
        if not plugins.is_reference(name):
            return name
        file, attribute = plugins.split(name)
        return f"{locate(file.as_posix())}:{attribute}"

    return replace(
        config,
        activation=replace(config.activation, family=place(config.activation.family)),
        model=replace(config.model, name=place(config.model.name)),
    )
