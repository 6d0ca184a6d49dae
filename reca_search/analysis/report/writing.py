"""Writes a study's summary, tables, figures and report into its folder."""

import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from io import BytesIO
from pathlib import Path

import matplotlib
import pandas as pd

from reca_search.analysis.plots import Plots
from reca_search.analysis.plots.canvas import Chart, NothingToPlot
from reca_search.analysis.report import formats, page, tables
from reca_search.analysis.study_analysis import StudyAnalysis
from reca_search.settings import Choice

FIGURE_FORMAT = Choice("pdf", ("pdf", "svg"))


def _tables(results: StudyAnalysis) -> Iterator[tuple[str, str | bytes]]:
    frames: dict[str, pd.DataFrame] = {
        "verdict": results.verdict.table(),
        "finals": results.final_ranking(),
        "final_scores": results.finals.scores(),
        "comparisons": results.verdict.table(others=True),
        "tuning": results.tuning(),
        "best_per_family": results.best_per_family(),
        "ranking": results.ranking(),
        "trials": results.trials,
        "importance": results.importance(),
        "learned_parameters": results.learned_parameters(),
        "pruning_audit": results.pruning_audit(),
    }
    for name, frame in frames.items():
        yield f"tables/{name}.csv", formats.csv(frame)
    for build in (
        tables.verdict,
        tables.comparisons,
        tables.finals,
        tables.best_per_family,
        tables.best_trials,
    ):
        table = build(results)
        yield f"tables/{build.__name__}.md", formats.markdown(table)
        yield f"tables/{build.__name__}.tex", formats.latex(table)


def _stems(results: StudyAnalysis) -> dict[str, str]:
    """For each family that learns, a name that is safe in a path and that no other has."""
    stems: dict[str, str] = {}
    for family, network in results.learned.items():
        if network.names:
            stem = "_".join(["learned", *re.findall(r"[a-z0-9]+", family.lower())])[:60]
            stems[family] = f"{stem}_{len(stems)}" if stem in stems.values() else stem
    return stems


def _charts(results: StudyAnalysis, stems: Mapping[str, str]) -> Iterator[tuple[str, Chart]]:
    plot = Plots(results)
    names = ("finals", "tuning", "importance", "effects", "curves", "history", "pareto", "pruning")
    drawers: dict[str, Callable[[], Chart]] = {name: getattr(plot, name) for name in names}
    for family, stem in stems.items():
        for kind in ("distributions", "paths", "maps", "functions"):
            drawers[f"{stem}_{kind}"] = partial(getattr(plot, f"learned_{kind}"), family)
    for name, draw in drawers.items():
        with suppress(NothingToPlot):
            yield name, draw()


def _image(chart: Chart, kind: str) -> bytes:
    image = BytesIO()
    # As text, an SVG's labels are drawn by the browser, which has fonts for every script.
    # Journals refuse a PDF with matplotlib's default, Type 3 fonts.
    fonts = matplotlib.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42})
    with fonts, warnings.catch_warnings():
        if kind == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
        chart.savefig(image, format=kind, dpi=150)
    return image.getvalue()


def write_report(results: StudyAnalysis, figures: str | None = None) -> list[Path]:
    """Write `summary.json`, `report.html` and `tables/`; with "pdf" or "svg", `figures/` too.

    A table or figure whose name a user's own file has is left out. Those files are returned.
    """
    kind = None if figures is None else str(FIGURE_FORMAT.check(figures))
    folder, stems = results.folder, _stems(results)
    folder.write(folder.summary, json.dumps(results.summary(), indent=1, allow_nan=False) + "\n")
    svgs, extras = {}, dict(_tables(results))
    for name, chart in _charts(results, stems):
        svgs[name] = _image(chart, "svg")
        if kind:
            extras[f"figures/{name}.{kind}"] = _image(chart, kind)
    folder.write(folder.report, page.report(results, svgs, stems))
    in_the_way = []
    for name, content in extras.items():
        if (path := folder.path / name).exists() and path not in folder.ledger:
            in_the_way.append(path)
        else:
            folder.write(path, content)
    return in_the_way
