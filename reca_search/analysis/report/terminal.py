"""The summary that `run` and `report` end with."""

from collections.abc import Sequence
from pathlib import Path

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from reca_search.analysis.report import tables
from reca_search.analysis.study_analysis import StudyAnalysis

STYLES = {"better": "green", "worse": "red", "equivalent": "", "unclear": ""}


def _print_table(console: Console, table: tables.Table) -> None:
    if not table.rows:
        return
    grid = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False
    )
    for column in table.columns:
        grid.add_column(
            column.heading, justify="right" if column.numeric else "left", overflow="fold"
        )
    # As `Text`, a name such as [red] is not taken for markup.
    for row in table.rows:
        grid.add_row(*map(Text, row))
    console.print(Text(f"\n{table.title}", "bold"), grid)


def print_summary(
    results: StudyAnalysis, console: Console, in_the_way: Sequence[Path] = ()
) -> None:
    """Print the rankings, the importances, the learned parameters and the verdict.

    `in_the_way` are the user's own files, whose place the report left to them.
    """
    # The settings go on lines of their own: in 80 columns they do not fit beside the figures.
    _print_table(console, tables.finals(results).without(tables.SETTINGS))
    leaders = tables.best_per_family(results)
    _print_table(console, leaders.without(tables.SETTINGS, "Role"))
    for row in results.best_per_family().itertuples():
        if row.settings:
            console.print(Text(f"{row.contender}, trial {row.trial}: {row.settings}"))
    if any(column.heading == "Folded" for column in leaders.columns):
        console.print("Folded leaves out the redundant half of the weights after a reflected ReLU.")
    if results.best is None:
        _print_table(console, tables.mishaps(results).without(tables.SETTINGS))

    _print_table(console, tables.importance(results))
    if results.effects.note:
        console.print(Text(("\n" if results.importance().empty else "") + results.effects.note))
    _print_table(console, tables.learned(results))

    # Last, so that it is still on the screen.
    console.print(Text.assemble("\n", (results.manifest.name, "bold"), f", {results.progress}\n"))
    for text in results.verdict.headlines.values():
        console.print(Text(text, "bold"))
    for comparison, sentence in zip(results.verdict, results.verdict.sentences, strict=True):
        console.print(Text(sentence, STYLES[comparison.outcome]))
    for note in (*results.verdict.further, *results.verdict.notes):
        console.print(Text(note))

    console.print()
    folder = results.folder
    for label, path in (
        ("Report", folder.report),
        ("Summary", folder.summary),
        ("Optuna", folder.database),
    ):
        if path.exists():
            console.print(Text(f"{label:9}{path}"), soft_wrap=True)
    for path in in_the_way:
        console.print(Text(f"{path} is not a file that reca-search wrote, so it stays as it is."))
