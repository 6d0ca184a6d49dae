"""Tables as CSV, Markdown and LaTeX, in each of which a user's names stay text."""

import re
from collections.abc import Iterable

import pandas as pd

from reca_search.analysis.tables import MISSING, SYMBOLS, Table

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
    """A captioned table for the booktabs package."""

    def line(cells: Iterable[str]) -> str:
        text = " & ".join(cell.translate(_LATEX) for cell in cells)
        return re.sub(r"(?<!\S)-(?=\d)", "$-$", text) + r" \\"

    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{table.title.translate(_LATEX)}}}",
            rf"\begin{{tabular}}{{{''.join('r' if c.numeric else 'l' for c in table.columns)}}}",
            r"\toprule",
            line(column.heading for column in table.columns),
            r"\midrule",
            *map(line, table.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    )
