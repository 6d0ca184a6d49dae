"""The report as one HTML page, and its first part for a notebook."""

from base64 import b64encode
from collections.abc import Mapping

import jinja2

from reca_search.analysis.report import tables
from reca_search.analysis.report.methods import methods
from reca_search.analysis.study_analysis import StudyAnalysis

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("reca_search.analysis.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(tables=tables, methods=methods)


def overview(results: StudyAnalysis) -> str:
    """The verdict and the rankings, without styles of their own."""
    return _TEMPLATES.get_template("overview.html").render(results=results)


def report(results: StudyAnalysis, svgs: Mapping[str, bytes], stems: Mapping[str, str]) -> str:
    """The whole report. `stems` is how the names of each family's figures begin."""
    images = {
        name: f"data:image/svg+xml;base64,{b64encode(svg).decode()}" for name, svg in svgs.items()
    }
    template = _TEMPLATES.get_template("report.html")
    return template.render(results=results, images=images, stems=stems)
