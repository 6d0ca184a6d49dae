"""The finals as they stand in a study folder, and their ranking."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reca_search.analysis.ranking import cost_columns, describe
from reca_search.store.folder import StudyFolder
from reca_search.store.records import DataSummary, Finalist, Run, Trial
from reca_search.training.records import Cost

COLUMNS = [
    *("finalist", "contender", "role", "trial", "test_top1", "test_top1_sd", "test_top5"),
    *("seeds", "diverged_seeds", "parameters", "folded_parameters", "flops", "seconds_per_epoch"),
    "settings",
]


@dataclass(frozen=True)
class Standing:
    """A finalist's test scores, one for each seed."""

    finalist: Finalist
    runs: tuple[Run, ...]
    top1: NDArray[np.float64]
    top5: NDArray[np.float64]

    @property
    def cost(self) -> Cost | None:
        return next((run.cost for run in self.runs if run.cost), None)


def _settings(finalist: Finalist, trial: Trial) -> str:
    # A baseline follows a candidate to its model, and then its trial's model is not its own.
    moved = finalist.config.model != trial.config.model
    return describe(
        {k: v for k, v in trial.params.items() if not (moved and k.partition(".")[0] == "model")}
    )


@dataclass(frozen=True)
class Finals:
    """The latest round. Until all its runs have ended it has no standings."""

    look: int = 0
    seeds: tuple[int, ...] = ()
    runs: int = 0
    missing: int = 0
    standings: tuple[Standing, ...] = ()  # best first

    def table(self, trials: Sequence[Trial]) -> pd.DataFrame:
        rows = [
            {
                "finalist": each.finalist.name,
                "contender": each.finalist.contender,
                "role": each.finalist.role,
                "trial": each.finalist.trial,
                "test_top1": each.top1.mean(),
                "test_top1_sd": pd.Series(each.top1).std(),
                "test_top5": each.top5.mean(),
                "seeds": len(each.runs),
                "diverged_seeds": sum(run.diverged for run in each.runs),
                **cost_columns(each.cost),
                # The median leaves out the epoch in which a worker compiles its step.
                "seconds_per_epoch": pd.Series(
                    [epoch.seconds for run in each.runs for epoch in run.history], dtype=float
                ).median(),
                "settings": _settings(each.finalist, trials[each.finalist.trial]),
            }
            for each in self.standings
        ]
        return pd.DataFrame(rows, columns=COLUMNS)

    def scores(self) -> pd.DataFrame:
        rows = [
            (each.finalist.name, seed, top1, top5, run.diverged)
            for each in self.standings
            for seed, top1, top5, run in zip(
                self.seeds, each.top1, each.top5, each.runs, strict=True
            )
        ]
        return pd.DataFrame(
            rows, columns=["finalist", "seed", "test_top1", "test_top5", "diverged"]
        )


def _accuracies(run: Run, classes: int) -> tuple[float, float]:
    score = None if run.diverged else run.history[-1].score
    # Dropping a diverged seed would flatter its finalist, so it scores what guessing does.
    return (score.top1, score.top5) if score else (1 / classes, min(1.0, 5 / classes))


def read_finals(folder: StudyFolder, data: DataSummary) -> Finals:
    """The latest round of the study's finals."""
    rounds = folder.read_rounds()
    if not rounds or not rounds[-1].seeds:
        return Finals()
    latest = rounds[-1]
    missing = len(folder.missing(latest))
    standings = []
    for finalist in () if missing else latest.finalists:
        runs = tuple(run for seed in latest.seeds if (run := folder.final(finalist, seed).read()))
        top1, top5 = np.array([_accuracies(run, len(data.classes)) for run in runs]).T
        standings.append(Standing(finalist, runs, top1, top5))
    # A tie goes to the baseline; rounding keeps the order of a sum from breaking it.
    standings.sort(key=lambda s: (-round(s.top1.mean(), 9), s.finalist.role != "baseline"))
    total = len(latest.seeds) * len(latest.finalists)
    return Finals(len(rounds), latest.seeds, total, missing, tuple(standings))
