"""Writes a study's summary, tables and report into its folder."""

import json

from reca_search import files
from reca_search.analysis.results import Results


def write_report(results: Results, figures: str | None = None) -> None:
    """Write `summary.json`."""
    files.write(results.folder.summary, json.dumps(results.summary(), indent=1, allow_nan=False))
