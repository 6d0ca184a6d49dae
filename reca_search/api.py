"""`reca_search.run`, which the command of that name calls too."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from reca_search.config.study import StudySource
from reca_search.encoding import any_text_printable
from reca_search.settings import user_path
from reca_search.store.opening import read_for_folder

if TYPE_CHECKING:
    from reca_search.analysis.results import Results


def run(
    study: StudySource,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
    quiet: bool = False,
) -> "Results":
    """Run a study file, or a dict of its keys, into the folder `out`, by default `runs/<name>`.

    Run again, it resumes; with more trials or seeds, it extends. `overrides` maps dotted keys to
    values, as in `{"search.trials": 8}`. `overwrite` deletes the study that `out` holds.
    """
    checked, folder = read_for_folder(study, overrides, out, overwrite)
    # Only now, so that a mistake in the file is reported without waiting for these imports.
    from reca_search.search.driver import run_study

    source = None if isinstance(study, Mapping) else user_path(study)
    with any_text_printable():
        return run_study(checked, source, folder, overwrite, Console(quiet=quiet, highlight=False))
