"""One object, read from a study folder, that feeds every table and plot."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from reca_search.analysis import ranking
from reca_search.analysis.finals import Finals
from reca_search.analysis.kept_runs import KeptRun, by_validation, kept_runs
from reca_search.analysis.learned import Learned, learned_table, read_learned
from reca_search.analysis.learning_rates import edge_notes, tuning_table
from reca_search.analysis.records import Best, Comparison
from reca_search.analysis.stats import pruning
from reca_search.settings import match
from reca_search.store.folder import StudyFolder
from reca_search.store.records import Manifest, Run, Trial
from reca_search.tasks.metric import Metric

# SciPy and scikit-learn are imported on first use, which keeps `load` quick.
if TYPE_CHECKING:
    from reca_search.analysis.stats.importance import Importance
    from reca_search.analysis.verdict import Verdict


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A table's rows in JSON's own types, with null for what is missing."""
    rows: list[dict[str, Any]] = json.loads(table.to_json(orient="records", double_precision=15))
    return rows


@dataclass(frozen=True, repr=False, eq=False)
class StudyAnalysis:
    """A study as it stood when it was loaded. A score in per cent is a fraction here."""

    folder: StudyFolder
    manifest: Manifest
    records: list[Trial]
    finals: Finals
    tuning_runs: list[Run]

    @property
    def metric(self) -> Metric:
        return self.manifest.metric

    @cached_property
    def trials(self) -> pd.DataFrame:
        """Every trial, with its state, score, cost and parameters."""
        return ranking.trial_table(self.records)

    @property
    def contenders(self) -> list[str]:
        """The baselines, then the searched families."""
        tried = [trial.contender for trial in self.records]
        tried += [standing.finalist.contender for standing in self.finals.standings]
        return list(dict.fromkeys([*self.manifest.baselines, *self.manifest.families, *tried]))

    @property
    def models(self) -> list[str]:
        """The architectures that were tried."""
        return list(dict.fromkeys(str(trial.config.model.name) for trial in self.records))

    @property
    def progress(self) -> str:
        """How the trials ended, in words."""
        ends = Counter("diverged" if t.diverged else t.state for t in self.records)
        words = {"COMPLETE": "finished", "PRUNED": "pruned", "diverged": "diverged"}
        words |= {"FAIL": "failed", "RUNNING": "running"}
        counts = ", ".join(f"{ends[end]:,} {word}" for end, word in words.items() if ends[end])
        return f"{len(self.records):,} of {self.manifest.trials:,} trials: {counts or 'none begun'}"

    @cached_property
    def leaders(self) -> list[Trial]:
        """Each contender's best finished trial, best first."""
        by_number = {trial.number: trial for trial in self.records}
        return [by_number[number] for number in self.best_per_family()["trial"]]

    @property
    def best(self) -> Best | None:
        """The best finished trial, if any. Luck flatters its score, but not the verdict's."""
        return next((Best(t.number, t.curve[-1], dict(t.params)) for t in self.leaders), None)

    def ranking(self, family: str | None = None) -> pd.DataFrame:
        """The finished trials of the study or of one family, best first."""
        table = ranking.ranked(self.trials, self.records)
        if family is None:
            return table
        own = table["contender"] == match(family, self.contenders, "family")
        return table[own].reset_index(drop=True)

    def best_per_family(self) -> pd.DataFrame:
        """The best finished trial of each family and baseline, best first."""
        return self.ranking().drop_duplicates("contender", ignore_index=True)

    def pareto_front(self, cost: str = "flops") -> pd.DataFrame:
        """The finished trials that no other matches on both score and `cost`."""
        return ranking.pareto_front(self.ranking(), cost, self.metric)

    def final_ranking(self) -> pd.DataFrame:
        """The finalists by mean test score. Empty until each has run its first seeds."""
        return ranking.finals_table(self.finals, self.records)

    def tuning(self) -> pd.DataFrame:
        """Each finalist's validation scores at each learning rate that it tried."""
        runs = [*self.records, *self.tuning_runs]
        return tuning_table(self.finals.contest.finalists, runs, self.metric)

    @cached_property
    def verdict(self) -> "Verdict":
        """A list of comparisons of a candidate with its reference. It prints as sentences."""
        from reca_search.analysis.study_verdict import reach_verdict

        order = [each.finalist.name for each in by_validation(self.finals, self.records)]
        return reach_verdict(self.finals, self.manifest.families, order, edge_notes(self.tuning()))

    @property
    def comparisons(self) -> list[Comparison]:
        """Those that `verdict` leaves out: with the other baselines, and between candidates."""
        return self.verdict.comparisons

    @cached_property
    def effects(self) -> "Importance":
        """The importances, with the scores and trends behind them."""
        from reca_search.analysis.stats.importance import estimate_importance

        return estimate_importance(self.records, self.manifest.log_scaled)

    def importance(self) -> pd.DataFrame:
        """Each parameter's share with its 90% interval. `effects.note` qualifies them."""
        return self.effects.table.copy()

    def pruning_audit(self) -> pd.DataFrame:
        """For each family and rung, how well the ranking there predicted the final one."""
        return pruning.audit(self.records, self.manifest)

    @cached_property
    def kept_runs(self) -> list[KeptRun]:
        """The runs whose weights are kept, the winner first."""
        return kept_runs(self.folder, self.finals, self.verdict, self.records, self.leaders)

    @cached_property
    def learned(self) -> dict[str, Learned]:
        """The activation sites of each contender's best network."""
        return read_learned(self.kept_runs)

    def learned_parameters(self, by_layer: bool = True) -> pd.DataFrame:
        """The distribution of α, β, δ and any other family's parameters after training."""
        return learned_table(self.learned, by_layer)

    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        importance = self.importance()
        return {
            "name": self.manifest.name,
            "trials": {
                "asked": self.manifest.trials,
                **Counter(trial.state.lower() for trial in self.records),
            },
            "best": None if self.best is None else dict(self.best),
            "verdict": [dict(comparison) for comparison in self.verdict],
            "comparisons": [dict(comparison) for comparison in self.comparisons],
            "verdict_text": self.verdict.lines,
            "finals": _records(self.final_ranking()),
            "tuning": _records(self.tuning()),
            "best_per_family": _records(self.best_per_family()),
            "importance": dict(zip(importance["parameter"], importance["share"], strict=True)),
            "importance_details": _records(importance),
            "importance_note": self.effects.note,
            "learned": _records(self.learned_parameters(by_layer=False)),
        }
