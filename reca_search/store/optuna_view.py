"""Writes `optuna.db`, the one record of the search. Only the driver does."""

import json
import sqlite3
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
    distribution_to_json,
)
from optuna.trial import TrialState

from reca_search import files
from reca_search.config.study import Domain, Range
from reca_search.errors import StudyError
from reca_search.signals import uninterrupted
from reca_search.store.records import Trial
from reca_search.store.trials import LOCK_WAIT_SECONDS, attributes

METRIC = "validation top-1"
# The dashboard has room for six user attributes. The others are stored as system attributes.
SHOWN = {"contender", "role", "parameters", "flops", "seconds", "reason"}


def connect(path: Path) -> optuna.storages.RDBStorage:
    """Optuna's storage on a file, whatever characters its path has."""
    url = sqlalchemy.URL.create("sqlite", database=str(path.absolute())).render_as_string()
    waiting = {"connect_args": {"timeout": LOCK_WAIT_SECONDS}}
    return optuna.storages.RDBStorage(url, engine_kwargs=waiting)


def distribution(domains: Sequence[Domain], earlier: Sequence[Any] = ()) -> BaseDistribution:
    """One distribution that holds all of `domains`, and the values of earlier trials."""
    ranges = [domain for domain in domains if isinstance(domain, Range)]
    choices = [value for domain in domains if isinstance(domain, tuple) for value in domain]
    ends = [end for span in ranges for end in (span.low, span.high)]
    values: list[Any] = [*choices, *earlier, *ends]
    from_a_range = any(isinstance(value, float) and value not in choices for value in earlier)
    if not ranges and not from_a_range:
        return CategoricalDistribution(list(dict.fromkeys(values)))
    log = any(span.log for span in ranges) and min(values) > 0
    if any(span.integer for span in ranges):
        return IntDistribution(min(values), max(values), log=log)
    return FloatDistribution(min(values), max(values), log=log)


def _values(trial: Trial) -> Sequence[float] | None:
    """As Optuna does itself, give a pruned trial its last score."""
    scored = trial.state in ("COMPLETE", "PRUNED") and not trial.diverged
    return trial.curve[-1:] if scored and trial.curve else None


class Storage:
    """The Optuna study in a folder. `distributions` is that of each parameter, by name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.distributions: dict[str, BaseDistribution] = {}
        with _writing(self.path):
            self._storage = connect(path)
            self._study = self._storage.get_all_studies()[0]._study_id
        self._keys: dict[int, int] = {}

    @classmethod
    def create(cls, path: Path, name: str) -> "Storage":
        """A new, empty study. The file appears only once it is whole."""
        with files.replacing(path) as scratch, _writing(path):
            storage = connect(scratch)
            study = optuna.create_study(storage=storage, study_name=name, direction="maximize")
            with warnings.catch_warnings(action="ignore"):
                study.set_metric_names([METRIC])
            storage.remove_session()
            storage.engine.dispose()
        return cls(path)

    def close(self) -> None:
        self._storage.remove_session()
        self._storage.engine.dispose()

    def _key(self, number: int) -> int:
        if number not in self._keys:
            find = self._storage.get_trial_id_from_study_id_trial_number
            self._keys[number] = find(self._study, number)
        return self._keys[number]

    def restate(
        self, name: str, trials: Sequence[Trial], searched: Mapping[str, Sequence[Domain]]
    ) -> None:
        """Store the trials' parameters, labels and states anew, for a space that may have changed.

        Optuna refuses a changed list of choices and never reopens a trial, so this is one SQL
        transaction. Numbers, curves and the other attributes stay as they are.
        """
        earlier: dict[str, list[Any]] = defaultdict(list)
        for trial in trials:
            for parameter, value in trial.params.items():
                earlier[parameter].append(value)
        self.distributions = {
            parameter: distribution(searched.get(parameter, ()), earlier.get(parameter, ()))
            for parameter in [*searched, *earlier]
        }
        written = {key: distribution_to_json(each) for key, each in self.distributions.items()}
        with (
            _writing(self.path),
            closing(sqlite3.connect(self.path, timeout=LOCK_WAIT_SECONDS)) as connection,
            connection,
        ):
            run = connection.execute
            self._keys = dict(run("SELECT number, trial_id FROM trials"))
            run("UPDATE studies SET study_name = ?", [name])
            run("DELETE FROM trial_params")
            for trial in trials:
                key = self._keys[trial.number]
                for parameter, value in trial.params.items():
                    run(
                        "INSERT INTO trial_params"
                        " (trial_id, param_name, param_value, distribution_json)"
                        " VALUES (?, ?, ?, ?)",
                        [key, parameter, self._internal(parameter, value), written[parameter]],
                    )
                for attribute in ("contender", "role", "reason"):
                    run(
                        "UPDATE trial_user_attributes SET value_json = ?"
                        " WHERE trial_id = ? AND key = ?",
                        [json.dumps(getattr(trial, attribute)), key, attribute],
                    )
                ended = None if trial.state == "RUNNING" else str(datetime.now())
                run(
                    "UPDATE trials SET state = :state, datetime_complete = :ended"
                    " WHERE trial_id = :key AND state != :state",
                    {"state": trial.state, "ended": ended, "key": key},
                )

    def _internal(self, parameter: str, value: Any) -> float:
        return self.distributions[parameter].to_internal_repr(value)

    def add(self, trial: Trial) -> None:
        """Store the next trial, in any state, in one transaction."""
        stored = attributes(trial).items()
        template = optuna.trial.create_trial(
            state=TrialState[trial.state],
            values=_values(trial),
            params=dict(trial.params),
            distributions={name: self.distributions[name] for name in trial.params},
            user_attrs={name: value for name, value in stored if name in SHOWN},
            system_attrs={name: value for name, value in stored if name not in SHOWN},
            intermediate_values=dict(enumerate(trial.curve, start=1)),
        )
        template.datetime_start = template.datetime_start or datetime.now()
        with _writing(self.path):
            self._keys[trial.number] = self._storage.create_new_trial(self._study, template)

    def report(self, number: int, epoch: int, top1: float) -> None:
        with _writing(self.path):
            self._storage.set_trial_intermediate_value(self._key(number), epoch, top1)

    def update(self, before: Trial, trial: Trial) -> None:
        """Store the attributes that changed, and last the state, which seals the trial."""
        stored = attributes(before)
        with _writing(self.path):
            key = self._key(trial.number)
            for name, value in attributes(trial).items():
                if name in stored and stored[name] == value:
                    continue
                if name in SHOWN:
                    self._storage.set_trial_user_attr(key, name, value)
                else:
                    self._storage.set_trial_system_attr(key, name, value)
            if trial.state != "RUNNING":
                self._storage.set_trial_state_values(key, TrialState[trial.state], _values(trial))

    @property
    def seconds_searched(self) -> float:
        """The search's wall time so far, over all its restarts."""
        with uninterrupted():
            return float(self._storage.get_study_user_attrs(self._study).get("seconds searched", 0))

    @seconds_searched.setter
    def seconds_searched(self, seconds: float) -> None:
        with _writing(self.path):
            self._storage.set_study_user_attr(self._study, "seconds searched", round(seconds, 1))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Finish the block despite Ctrl-C, and reduce a failure deep in it to SQLite's own words."""
    try:
        # Ctrl-C within SQLAlchemy can leave the file locked, against this process's next run too.
        with uninterrupted():
            yield
    except (
        optuna.exceptions.StorageInternalError,
        sqlalchemy.exc.SQLAlchemyError,
        sqlite3.Error,
    ) as error:
        cause: BaseException = error
        while not isinstance(cause, sqlite3.Error) and cause.__cause__:
            cause = cause.__cause__
        raise StudyError(f"cannot write {path}: {cause}") from error
