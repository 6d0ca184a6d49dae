"""`Results`: what `load` and `run` return."""

from pathlib import Path
from typing import TYPE_CHECKING

from reca_search.analysis.finals import read_finals
from reca_search.analysis.study_analysis import StudyAnalysis
from reca_search.errors import InputError
from reca_search.store.opening import open_folder

# matplotlib is imported on first use, which keeps `load` quick.
if TYPE_CHECKING:
    from reca_search.analysis.plots import Plots


class Results(StudyAnalysis):
    """A study's tables and verdict, with its figures and its view in a notebook."""

    @property
    def plot(self) -> "Plots":
        """The figures, such as `results.plot.history()`."""
        from reca_search.analysis.plots import Plots

        return Plots(self)

    @property
    def methods(self) -> str:
        """How the verdict was reached, as a paragraph and its references."""
        from reca_search.analysis.report.methods import methods

        return "\n\n".join(methods(self))

    def __repr__(self) -> str:
        return f"<Results of {self.manifest.name!r}, {self.progress}>"

    def _repr_html_(self) -> str:
        from reca_search.analysis.report.page import overview

        return overview(self)


def load(path: str | Path) -> Results:
    """Read a study from its folder, also while it runs."""
    folder = open_folder(path)
    manifest = folder.read_manifest()
    # The finals are read first, so that the trial of every finalist is among the trials.
    finals, trials = read_finals(folder, manifest, folder.read_contest()), folder.read_trials()
    if any(each.finalist.trial >= len(trials) for each in finals.standings):
        raise InputError(f"{path} holds finals, but the records of their trials are gone")
    return Results(folder, manifest, trials, finals, folder.read_tuning())
