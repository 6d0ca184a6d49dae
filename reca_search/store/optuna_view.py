"""Shows the search's run records as an Optuna study, through Optuna's public interface alone.

Nothing is read back from it, so whenever it departs from the records it is simply made again.
"""

import sqlite3
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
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
)
from optuna.storages import BaseStorage, RDBStorage
from optuna.trial import FrozenTrial, TrialState

from reca_search import files
from reca_search.config.domains import Domain, Range
from reca_search.config.space import on_its_axis
from reca_search.errors import InputError, StudyError
from reca_search.signals import uninterrupted
from reca_search.store.records import Manifest, Trial

LOCK_WAIT_SECONDS = 120


def distribution(domains: Sequence[Domain], earlier: Sequence[Any] = ()) -> BaseDistribution:
    """One distribution that holds all of `domains`, and the values of earlier trials."""
    ranges = [domain for domain in domains if isinstance(domain, Range)]
    listed = [value for domain in domains if isinstance(domain, tuple) for value in domain]
    choices = [value for value in listed if on_its_axis(value, domains)]
    ends = [end for span in ranges for end in (span.low, span.high)]
    values: list[Any] = [*choices, *earlier, *ends]
    from_a_range = any(isinstance(value, float) and value not in choices for value in earlier)
    if not (ranges or from_a_range) or any(isinstance(value, str) for value in values):
        return CategoricalDistribution(list(dict.fromkeys(values)))
    log = any(span.log for span in ranges) and min(values) > 0
    if any(span.integer for span in ranges) and all(value == int(value) for value in values):
        return IntDistribution(min(values), max(values), log=log)
    return FloatDistribution(min(values), max(values), log=log)


class OptunaView:
    """The study of the manifest's name in a storage. Any other study there is left alone."""

    def __init__(self, storage: BaseStorage, manifest: Manifest, trials: Sequence[Trial]) -> None:
        self._storage = storage
        earlier: dict[str, list[Any]] = defaultdict(list)
        for name, value in (item for trial in trials for item in trial.params.items()):
            earlier[name].append(value)
        self._distributions = {
            name: distribution(manifest.searched.get(name, ()), earlier[name])
            for name in {**manifest.searched, **earlier}
        }
        with _writing(storage):
            self._shown = self._open(manifest, trials)
        for trial in trials:
            self.show(trial)

    def _open(self, manifest: Manifest, trials: Sequence[Trial]) -> list[FrozenTrial]:
        """The stored trials, if they can be brought up to date; else none, in a new study."""
        storage, name, metric = self._storage, manifest.name, manifest.metric
        with suppress(KeyError):
            self.study_id = storage.get_study_id_from_name(name)
            shown = storage.get_all_trials(self.study_id, deepcopy=False)
            if not all("contender" in trial.user_attrs for trial in shown[:1]):
                raise InputError(
                    f"optuna.db has a study of your own named {name}; give another name"
                )
            # Optuna can neither change a trial's parameters nor reopen one that has ended.
            if 0 < len(shown) <= len(trials) and all(
                (old.params, old.distributions) == (new.params, new.distributions)
                and (old.state == TrialState.RUNNING or _outline(old) == _outline(new))
                for old, new in zip(shown, map(self._frozen, trials), strict=False)
            ):
                return shown
            storage.delete_study(self.study_id)
        study = optuna.create_study(storage=storage, study_name=name, direction=metric.direction)
        with warnings.catch_warnings(action="ignore"):
            study.set_metric_names([f"validation {metric.label}"])
        self.study_id = storage.get_study_id_from_name(name)
        return []

    def _frozen(self, trial: Trial) -> FrozenTrial:
        # As Optuna does itself, give a pruned trial its last score.
        scored = trial.state in ("COMPLETE", "PRUNED") and trial.curve and not trial.diverged
        attributes = {"contender": trial.contender, "role": trial.role, "reason": trial.reason}
        cost = (
            {k: v for k, v in asdict(trial.cost).items() if "folded" not in k} if trial.cost else {}
        )
        seconds = {} if trial.state == "RUNNING" else {"seconds": round(trial.seconds, 3)}
        frozen = optuna.trial.create_trial(
            state=TrialState[trial.state],
            value=trial.curve[-1] if scored else None,
            params=dict(trial.params),
            distributions={name: self._distributions[name] for name in trial.params},
            user_attrs=attributes | cost | seconds,  # the dashboard has room for these six
            intermediate_values=dict(enumerate(trial.curve, start=1)),
        )
        frozen.datetime_start = datetime.fromtimestamp(trial.started or 0)
        if trial.state != "RUNNING":
            frozen.datetime_complete = datetime.fromtimestamp(trial.ended or trial.started or 0)
        return frozen

    def show(self, trial: Trial) -> None:
        """Add the next trial, or store what has changed in one that was running."""
        storage, new = self._storage, self._frozen(trial)
        with _writing(storage):
            if trial.number == len(self._shown):
                storage.create_new_trial(self.study_id, new)
                self._shown.append(new)
            elif (old := self._shown[trial.number]).state == TrialState.RUNNING:
                key = storage.get_trial_id_from_study_id_trial_number(self.study_id, trial.number)
                for step, value in sorted(
                    new.intermediate_values.items() - old.intermediate_values.items()
                ):
                    storage.set_trial_intermediate_value(key, step, value)
                for name, value in new.user_attrs.items():
                    if old.user_attrs.get(name) != value:
                        storage.set_trial_user_attr(key, name, value)
                if trial.state != "RUNNING":
                    storage.set_trial_state_values(key, new.state, new.values)
                self._shown[trial.number] = new


def _outline(trial: FrozenTrial) -> object:
    labels = [trial.user_attrs.get(name) for name in ("contender", "role", "reason")]
    return trial.state, trial.values, labels, trial.intermediate_values


def connect(path: Path) -> RDBStorage:
    """Optuna's storage on a file, whatever characters its path has."""
    url = sqlalchemy.URL.create("sqlite", database=str(path.absolute())).render_as_string()
    return RDBStorage(url, engine_kwargs={"connect_args": {"timeout": LOCK_WAIT_SECONDS}})


def _close(storage: RDBStorage) -> None:
    storage.remove_session()
    storage.engine.dispose()


def _is_damaged(path: Path) -> bool:
    with closing(sqlite3.connect(path, timeout=LOCK_WAIT_SECONDS)) as connection:
        try:
            return connection.execute("PRAGMA quick_check").fetchone() != ("ok",)
        except sqlite3.DatabaseError as error:
            if isinstance(error, sqlite3.OperationalError):  # locked or unreadable, but sound
                raise
            return True


@contextmanager
def open_database(path: Path) -> Iterator[RDBStorage]:
    """The driver's storage. A new file appears only once whole, and a damaged one is set aside."""
    with _writing(path):
        if path.exists() and _is_damaged(path):
            path.replace(path.with_name(f"{path.name}.damaged"))
        if not path.exists():
            with files.replacing(path) as scratch:
                _close(connect(scratch))
        storage = connect(path)
    try:
        yield storage
    finally:
        _close(storage)


def remove_study(path: Path, name: str) -> None:
    with open_database(path) as storage, _writing(path), suppress(KeyError):
        optuna.delete_study(study_name=name, storage=storage)


@contextmanager
def _writing(place: Path | BaseStorage) -> Iterator[None]:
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
        file = place.engine.url.database if isinstance(place, RDBStorage) else place
        raise StudyError(f"cannot write {file}: {cause}") from error
