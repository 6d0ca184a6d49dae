"""The arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="A study file.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A study folder.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key with a YAML value."),
]


def overrides(assignments: list[str] | None) -> dict[str, Any]:
    from reca_search.config.document import parse_assignment

    return dict(map(parse_assignment, assignments or []))
