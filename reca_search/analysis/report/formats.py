"""Tables as CSV, Markdown and LaTeX, in each of which a user's names stay text."""

import re
from collections.abc import Iterable
from itertools import zip_longest

import pandas as pd

from reca_search.analysis.learned import SYMBOLS
from reca_search.analysis.report.tables import MISSING, SETTINGS, Table

_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        # After a row's closing \\, these two would be read as its arguments.
        **{character: "{" + character + "}" for character in "[*"},
        **{symbol: f"$\\{name}$" for name, symbol in SYMBOLS.items()},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        MISSING: "--",
    }
)


def _inert(cell: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell


def csv(frame: pd.DataFrame) -> str:
    """Every column, unrounded."""
    return str(frame.astype(object).apply(_inert_column).rename(columns=_inert).to_csv(index=False))


def _inert_column(column: pd.Series) -> pd.Series:
    # As objects, whole numbers stay whole in a column that has gaps.
    return pd.Series(map(_inert, column), column.index, object)


def markdown(table: Table) -> str:
    """A pipe table under its title."""

    def escaped(text: str) -> str:
        text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(escaped, cells))} |"

    headings = line(column.heading for column in table.columns)
    rule = line("---:" if column.numeric else "---" for column in table.columns)
    return "\n".join([escaped(table.title), "", headings, rule, *map(line, table.rows), ""])


def latex(table: Table) -> str:
    """A captioned table for the booktabs package. A row's settings go on a line beneath it."""

    def escaped(text: str) -> str:
        return re.sub(r"(?<!\S)-(?=\d)", "$-$", text.translate(_LATEX))

    def line(cells: Iterable[str]) -> str:
        return " & ".join(map(escaped, cells)) + r" \\"

    settings = next((column.cells for column in table.columns if column.heading == SETTINGS), [])
    table = table.without(SETTINGS)
    body = []
    for row, setting in zip_longest(table.rows, settings):
        body.append(line(row))
        if setting:
            text = rf"\quad\footnotesize {escaped(setting)}"
            body.append(rf"\multicolumn{{{len(row)}}}{{l}}{{{text}}} \\")
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escaped(table.title)}}}",
            rf"\begin{{tabular}}{{{''.join('r' if c.numeric else 'l' for c in table.columns)}}}",
            r"\toprule",
            line(column.heading for column in table.columns),
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    )
