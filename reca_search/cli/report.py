"""`reca-search report`."""

import json
from typing import Annotated, Literal

import typer

from reca_search.cli.options import Folder


def report(
    folder: Folder,
    as_json: Annotated[bool, typer.Option("--json", help="Print summary.json.")] = False,
    figures: Annotated[
        Literal["pdf", "svg"] | None, typer.Option(help="Also write each plot as a file.")
    ] = None,
) -> None:
    """Print the summary and write report.html. Works while the study runs."""
    from rich.console import Console

    from reca_search.analysis.report.terminal import print_summary
    from reca_search.analysis.report.writing import write_report
    from reca_search.analysis.results import load

    results = load(folder)
    kept = write_report(results, figures)
    if as_json:
        typer.echo(json.dumps(results.summary(), indent=2))
    else:
        print_summary(results, Console(highlight=False), kept)
