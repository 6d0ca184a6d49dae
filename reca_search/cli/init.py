"""`reca-search init`."""

from pathlib import Path
from typing import Annotated

import typer


def init(
    path: Annotated[Path, typer.Argument(help="The study file to write.")] = Path("study.yaml"),
) -> None:
    """Write a commented study file to start from, and a schema for editors."""
    from reca_search.config.writing import write_starter

    write_starter(path)
    typer.echo(f"Wrote {path}. Edit it, then: reca-search run {path}")
