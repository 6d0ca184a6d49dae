"""Reads the trials from `optuna.db`.

This is plain SQL over Optuna's tables because Optuna builds an object for every epoch of every
trial, which takes seconds on a large study. A test holds it to what Optuna itself reads.
"""

import json
import sqlite3
from collections import defaultdict
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reca_search.errors import InputError
from reca_search.store.folder import adapter
from reca_search.store.records import Trial
from reca_search.training.records import Cost, RunConfig

LOCK_WAIT_SECONDS = 120


def attributes(trial: Trial) -> dict[str, Any]:
    """What Optuna's own fields cannot hold."""
    return {
        "contender": trial.contender,
        "role": trial.role,
        "config": adapter(RunConfig).dump_python(trial.config, mode="json"),
        "reason": trial.reason,
        "diverged": trial.diverged,
        "seconds": round(trial.seconds, 3),
        "worker": trial.worker,
        **(asdict(trial.cost) if trial.cost else {}),
    }


def _external(value: float, distribution: dict[str, Any]) -> Any:
    if distribution["name"] == "CategoricalDistribution":
        return distribution["attributes"]["choices"][int(value)]
    return int(value) if distribution["name"] == "IntDistribution" else value


def read_trials(database: Path) -> list[Trial]:
    """Every trial, by number, as of one moment, also while the study runs."""
    if not database.exists():
        return []
    curves: dict[int, list[float]] = defaultdict(list)
    params: dict[int, dict[str, Any]] = defaultdict(dict)
    attrs: dict[int, dict[str, Any]] = defaultdict(dict)
    try:
        with closing(sqlite3.connect(database, timeout=LOCK_WAIT_SECONDS)) as connection:
            select = connection.execute
            select("BEGIN")
            states = select("SELECT trial_id, number, state FROM trials ORDER BY number").fetchall()
            for key, value in select(
                "SELECT trial_id, intermediate_value FROM trial_intermediate_values"
                " ORDER BY trial_id, step"
            ):
                curves[key].append(value)
            for key, name, value, distribution in select(
                "SELECT trial_id, param_name, param_value, distribution_json FROM trial_params"
                " ORDER BY param_id"
            ):
                params[key][name] = _external(value, json.loads(distribution))
            for key, name, value in select(
                "SELECT trial_id, key, value_json FROM trial_user_attributes UNION ALL"
                " SELECT trial_id, key, value_json FROM trial_system_attributes"
            ):
                attrs[key][name] = json.loads(value)
    except sqlite3.DatabaseError as error:
        raise InputError(f"{database} cannot be read: {error}") from None

    def trial(key: int, number: int, state: str) -> Trial:
        stored = attrs[key]
        cost = stored if stored.keys() >= Cost.__annotations__.keys() else None
        fields = {"number": number, "state": state, "params": params[key], "curve": curves[key]}
        record: Trial = adapter(Trial).validate_python({**stored, **fields, "cost": cost})
        return record

    try:
        return [trial(*row) for row in states]
    except ValidationError:
        raise InputError(f"{database} holds a trial that reca-search did not write") from None
