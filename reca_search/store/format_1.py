"""Reads a study folder of format 1 without changing it, and upgrades it when it is extended.

Format 1 kept half of each trial in Optuna's own tables, and named a user's code by its path.
"""

import json
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from reca_search.activations.registry import SHARED
from reca_search.config.parsing import parse
from reca_search.config.study import FORMAT
from reca_search.errors import InputError
from reca_search.store.contest import Contest, Finalist, with_look
from reca_search.store.folder import StudyFolder, adapter
from reca_search.store.ledger import Ledger
from reca_search.store.records import Manifest, Run, Trial
from reca_search.tasks.images.scoring import TOP1, summarize
from reca_search.tasks.registry import DEFAULT_TASK
from reca_search.training.records import Cost, Epoch, History
from reca_search.user_code.reference import CodeReference, is_reference
from reca_search.user_code.sources import read_code

_RUN_FILES = "run.json error.txt checkpoint.safetensors weights.safetensors learned.safetensors"
_TABLES = """verdict finals final_scores best_per_family ranking trials importance
    learned_parameters pruning_audit"""
_FIGURES = """finals importance effects curves history pareto pruning learned_*_distributions
    learned_*_paths learned_*_maps learned_*_functions"""
# All but code/, on which the exports of format 1 beside it depend.
_WRITTEN = [
    *("study.yaml", "manifest.json", "summary.json", "report.html", "finals/rounds.json"),
    *(f"{run}/{name}" for run in ("trials/*", "finals/*/seed-*") for name in _RUN_FILES.split()),
    *(f"tables/{name}.csv" for name in _TABLES.split()),
    *(
        f"tables/{name}.{kind}"
        for name in ("verdict", "finals", "best_per_family", "best_trials")
        for kind in ("md", "tex")
    ),
    *(f"figures/{name}.{kind}" for name in _FIGURES.split() for kind in ("pdf", "svg")),
]

# What the keys that a study file leaves out meant in format 1.
_DEFAULTS = {"baselines": ["relu"], "tune": False, "seeds": 5, "family_learning_rate": SHARED}


@dataclass(frozen=True)
class _Round:
    """One holding of the finals."""

    finalists: tuple[Finalist, ...]
    seeds: tuple[int, ...]


class Format1Folder(StudyFolder):
    """Gives today's records. Those that an interrupted upgrade has rewritten pass unchanged."""

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.path, [path for name in _WRITTEN for path in self.path.glob(name)])

    def _code_root(self, code: CodeReference) -> Path:
        return self.path / "code"

    def _read(self, path: Path, kind: Any) -> Any:
        try:
            stored = json.loads(path.read_bytes())
            if kind is Manifest:
                stored = self._manifest(stored)
            elif kind is Run:
                stored = self._run(stored)
            else:
                for finalist in (each for held in stored for each in held["finalists"]):
                    self._upgrade_config(finalist["config"])
            return adapter(kind).validate_python(stored)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path} is damaged: {str(error).splitlines()[0]}") from None

    @cached_property
    def _devices(self) -> list[str]:
        return [each["device"] for each in json.loads(self.manifest.read_bytes())["environments"]]

    def _upgrade_config(self, config: dict[str, Any]) -> None:
        if config["recipe"]["precision"] == "auto":
            config["recipe"]["precision"] = (
                "bfloat16" if self._devices[:1] == ["cuda"] else "float32"
            )
        if "l2" in config["activation"]["settings"]:
            config["activation"]["settings"].setdefault("learning_rate", SHARED)
        config["activation"]["settings"].setdefault("gated", False)
        for part, key in ((config["activation"], "family"), (config["model"], "name")):
            if isinstance(part[key], str) and is_reference(part[key]):
                file, _, name = part[key].removeprefix("code/").rpartition(":")
                code = CodeReference(file, name, digest=f"lost {file}")
                with suppress(InputError):  # the results can be read without it
                    code = read_code(part[key], self.path)
                part[key] = asdict(code)

    def _run(self, stored: dict[str, Any]) -> dict[str, Any]:
        self._upgrade_config(stored["config"])
        if isinstance(stored["history"], list):
            stored["history"] = History.of([Epoch(**epoch) for epoch in stored["history"]])
        state = "PRUNED" if stored["diverged"] else "COMPLETE"
        device = self._devices[0] if len(set(self._devices)) == 1 else ""
        return {"metric": TOP1, "state": state, "device": device} | stored

    def _manifest(self, stored: dict[str, Any]) -> dict[str, Any]:
        data, trials = stored["data"], self.read_trials()
        details = {key: data[key] for key in ("classes", "shape", "mean", "std", "mirror")}
        sizes = data["train_size"], data["validation_size"], data["test_size"]
        # The classes' sizes were not stored, so guessing is taken to be as it was reported.
        summary = summarize(
            data["name"], data["fingerprint"], sizes, [1] * len(data["classes"]), details
        )
        searched = {}
        for name in stored["log_scaled"]:
            if values := [trial.params[name] for trial in trials if name in trial.params]:
                searched[name] = [{"low": min(values), "high": max(values), "log": True}]
        with suppress(InputError, OSError, LookupError, TypeError):  # its owner may have edited it
            stored["data_keys"] = dict(parse(self.study_file.read_bytes(), "", False)[0]["data"])
        return stored | {
            "format": 1,
            "task": DEFAULT_TASK,
            "data": summary,
            "precision": trials[0].config.recipe.precision if trials else "float32",
            "searched": searched,
            "defaults": _DEFAULTS,
        }

    def read_contest(self) -> Contest:
        """Each round that gave a pair of finalists more seeds was a look at them."""
        path, contest = self.path / "finals" / "rounds.json", Contest(margin=TOP1.default_margin)
        for held in self._read(path, list[_Round]) if path.exists() else ():
            seeds = len(held.seeds)
            contest = replace(contest.among(held.finalists), first_seeds=seeds)
            contest = contest.with_pairings(
                replace(each, looks=with_look(each.looks, seeds, seeds))
                for each in (contest.pairing(*pair) for pair in contest.pairs)
                if seeds > max((look.seeds for look in each.looks), default=1)
            )
        return contest

    def read_trials(self) -> list[Trial]:
        return list(self._trials)

    @cached_property
    def _trials(self) -> list[Trial]:
        if not self.database.exists():
            if any(self.path.glob("*/*/run.json")):
                raise InputError(f"{self.path} holds runs of format 1, but their optuna.db is gone")
            return []
        trials = []
        for row in _read_database(self.database):
            curve, record = row["curve"], self.trial(row["number"]).record
            if row["state"] in ("COMPLETE", "PRUNED") and record.exists():
                history = self._read(record, Run).history
            else:
                zeros = (0.0,) * len(curve)
                history = History(zeros, zeros, zeros, {TOP1.name: tuple(curve)})
            try:
                cost = row if row.keys() >= Cost.__annotations__.keys() else None
                stored = self._run(row | {"history": history, "cost": cost})
                trials.append(adapter(Trial).validate_python(stored))
            except (ValueError, LookupError):
                raise InputError(f"{self.database} has a trial that we did not write") from None
        return trials

    def upgrade(self) -> StudyFolder:
        """Rewrite the folder in today's format. The manifest goes last, so a kill loses nothing."""
        manifest, trials, contest = self.read_manifest(), self.read_trials(), self.read_contest()
        for trial in trials:
            self.write_record(self.trial(trial.number).record, trial)
            for code in trial.config.code:
                with suppress(InputError):
                    self.read_code(code)
                    self.write_code(code)
        for path in self.path.glob("finals/*/seed-*/run.json"):
            self.write_record(path, self._read(path, Run))
        if contest.finalists:
            self.write_record(self.contest, contest)
        self.write_record(self.manifest, replace(manifest, format=FORMAT))
        (self.path / "finals" / "rounds.json").unlink(missing_ok=True)
        return StudyFolder(self.path)


def _seconds(moment: str | None) -> float | None:
    return datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp() if moment else None


def _read_database(database: Path) -> list[dict[str, Any]]:
    """The fields of each trial of the first study. A copy is read, so that the original stays."""
    rows: dict[int, dict[str, Any]] = defaultdict(lambda: {"curve": [], "params": {}})
    with tempfile.TemporaryDirectory() as scratch:
        for name in (database.name, f"{database.name}-journal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(database.with_name(name), Path(scratch, name))
        try:
            with closing(sqlite3.connect(Path(scratch, database.name))) as connection:
                select = connection.execute
                ours = "study_id = (SELECT MIN(study_id) FROM studies)"
                searched = select(
                    f"SELECT value_json FROM study_user_attributes WHERE {ours}"
                    " AND key = 'seconds searched'"
                ).fetchone()
                for key, name, value in select(
                    "SELECT trial_id, key, value_json FROM trial_user_attributes UNION ALL"
                    " SELECT trial_id, key, value_json FROM trial_system_attributes"
                ):
                    rows[key][name] = json.loads(value)
                for key, value in select(
                    "SELECT trial_id, intermediate_value FROM trial_intermediate_values"
                    " ORDER BY trial_id, step"
                ):
                    rows[key]["curve"].append(value)
                for key, name, value, distribution in select(
                    "SELECT trial_id, param_name, param_value, distribution_json FROM trial_params"
                    " ORDER BY param_id"
                ):
                    rows[key]["params"][name] = _parameter(value, json.loads(distribution))
                return [
                    rows[key]
                    | {"number": number, "state": state}
                    | {"started": _seconds(started), "ended": _seconds(ended)}
                    | {"search_seconds": float(searched[0]) if searched else 0.0}
                    for key, number, state, started, ended in select(
                        "SELECT trial_id, number, state, datetime_start, datetime_complete"
                        f" FROM trials WHERE {ours} ORDER BY number"
                    )
                ]
        except sqlite3.DatabaseError as error:
            raise InputError(f"{database} cannot be read: {error}") from None


def _parameter(value: float, distribution: dict[str, Any]) -> Any:
    if distribution["name"] == "CategoricalDistribution":
        return distribution["attributes"]["choices"][int(value)]
    return int(value) if distribution["name"] == "IntDistribution" else value
