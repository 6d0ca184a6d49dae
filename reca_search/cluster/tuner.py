"""Has Ray Tune run the jobs of a scheduler.

Tune places the actors and calls each for one epoch at a time. Every decision is the scheduler's,
and none of Tune's own state is needed again: its `OptunaSearch` stores stopped trials as complete,
and its restore does not survive a kill.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler

from reca_search.cluster.transfer import Supplies
from reca_search.cluster.worker import Order, Worker
from reca_search.search.scheduler import Scheduler

_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_INIT": "1",  # which would start Ray with its defaults
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _Leave(BaseException):
    """Ends Tune's loop at once, with the error that caused it, if any.

    Tune would turn an ordinary exception into text and then wait for running epochs, and at a
    regular end it would serialise every trial.
    """


@contextmanager
def _leaving_on_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _Leave from error


class _Searcher(tune.search.Searcher):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__()
        self._scheduler = scheduler

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        with _leaving_on_error():
            job = self._scheduler.start()
            if job is None and self._scheduler.done:
                raise _Leave from None
        every = self._scheduler.search.study.resources.checkpoint_seconds
        return {"order": Order(job, self._scheduler.plan, every)} if job else None

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        """The scheduler has told the scheduler: a searcher is not told how a trial ended."""

    def save(self, checkpoint_path: str) -> None:
        """The study folder holds all the state."""

    def save_to_dir(self, *_: Any, **__: Any) -> None:
        """The study folder holds all the state."""


class _TrialScheduler(FIFOScheduler):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__()
        self._scheduler = scheduler

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts pending trials by itself; the inherited choice scans all past ones."""

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        with _leaving_on_error():
            goes_on = self._scheduler.goes_on(trial.config["order"].job, result["envelope"].take())
        return self.CONTINUE if goes_on else self.STOP


class _Deaths(tune.Callback):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        reason = "its worker died"
        if "running low on memory" in str(trial.get_error()):
            reason = "its worker was ended because the machine ran low on memory"
        with _leaving_on_error():
            self._scheduler.lost(trial.config["order"].job, reason)


def work_through(scheduler: Scheduler, supplies: Supplies) -> None:
    """Run every job of the scheduler on the Ray that this process has joined."""
    settings = _TUNE_SETTINGS | {"TUNE_MAX_PENDING_TRIALS_PG": str(scheduler.plan.parallel)}
    with (
        tempfile.TemporaryDirectory(prefix="reca-tune-", ignore_cleanup_errors=True) as scratch,
        mock.patch.dict(os.environ, settings),
    ):
        try:
            tune.run(
                tune.with_parameters(Worker, supplies=supplies),
                name="study",
                storage_path=scratch,
                search_alg=_Searcher(scheduler),
                scheduler=_TrialScheduler(scheduler),
                callbacks=[_Deaths(scheduler)],
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
                verbose=0,
            )
        except _Leave as leave:
            if leave.__cause__:
                raise leave.__cause__ from None
