import csv
import io
import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reca_search.analysis.report import formats
from reca_search.analysis.report.tables import Column, Table


def table(name):
    return Table("Top-1 in %", [Column("Name", [name], False), Column("Gain", ["-0.50"], True)])


@pytest.mark.parametrize("name", ["=1+1", "+1", "-A1", "@SUM(A1)", "\t=1+1"])
def test_a_spreadsheet_runs_no_name_and_numbers_stay_numbers(name):
    frame = pd.DataFrame({name: [name, "relu"], "gain": [-0.5, 1], "n": pd.array([3, None])})
    rows = list(csv.reader(io.StringIO(formats.csv(frame))))
    assert rows == [[f"'{name}", "gain", "n"], [f"'{name}", "-0.5", "3"], ["relu", "1.0", ""]]


def test_markdown_keeps_markup_as_text():
    row = formats.markdown(table("<b>x</b> | *y* _z_ leaky_relu")).splitlines()[-1]
    assert row == r"| &lt;b&gt;x&lt;/b&gt; \| \*y\* \_z\_ leaky_relu | -0.50 |"


def test_latex_keeps_markup_as_text():
    text = formats.latex(table(r"<b>\input{x}</b> reca #2"))
    assert r"\textless{}b\textgreater{}\textbackslash{}input\{x\}" in text
    assert r"reca \#2 & $-$0.50 \\" in text
    assert r"\caption{Top-1 in \%}" in text


def test_latex_puts_the_settings_beneath_their_row():
    wide = Table("", [*table("reca").columns, Column("Settings", ["learning_rate=0.1"], False)])
    assert formats.latex(wide).splitlines()[7:9] == [
        r"reca & $-$0.50 \\",
        r"\multicolumn{2}{l}{\quad\footnotesize learning\_rate=0.1} \\",
    ]


@settings(derandomize=True, deadline=None)
@given(st.text("a\\|&%{}[]_$#^~ ", max_size=12))
def test_no_name_adds_a_column_or_a_command(name):
    assert re.sub(r"\\.", "", formats.markdown(table(name)).splitlines()[-1]).count("|") == 3
    cell, _ = formats.latex(table(name)).splitlines()[7].split(" & ")
    assert re.fullmatch(r"([a \]]|\\[&%$#_{}]|\\text\w+\{\}|\{\[\})*", cell)
