"""`reca_search.run`, which the command of that name calls too."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from reca_search.config.reading import read_study
from reca_search.settings import user_path

if TYPE_CHECKING:
    from reca_search.analysis.results import Results


def run(
    study: str | Path,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
    quiet: bool = False,
) -> "Results":
    """Run a study file into the folder `out`, by default `runs/<name>`.

    Run again, it resumes; with more trials or seeds, it extends. `overrides` maps dotted keys to
    values, as in `{"search.trials": 8}`. `overwrite` deletes the study that `out` holds.
    """
    checked = read_study(study, overrides)
    # Only now, so that a mistake in the file is reported without waiting for these imports.
    from reca_search.search.driver import run_study

    folder = None if out is None else user_path(out)
    return run_study(checked, folder, overwrite, Console(quiet=quiet, highlight=False))
