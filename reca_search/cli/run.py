"""`reca-search run`."""

from pathlib import Path
from typing import Annotated

import typer

from reca_search.cli.options import Assignments, StudyFile, overrides


def run(
    study: StudyFile,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: runs/<name>.")] = None,
    assignments: Assignments = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Delete the study in DIR and start anew.")
    ] = False,
) -> None:
    """Run a study. Run again, it resumes; with more trials or seeds, it extends."""
    from reca_search import api

    try:
        api.run(study, out, overrides(assignments), overwrite=overwrite)
    except KeyboardInterrupt:
        typer.echo("Interrupted. `run` resumes whatever study its folder holds.", err=True)
        raise
