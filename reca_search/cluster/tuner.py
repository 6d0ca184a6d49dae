"""Has Ray Tune run the jobs of a scheduler.

Tune places the actors and calls each for one epoch at a time. Every decision is the scheduler's,
and none of Tune's own state is needed again: its `OptunaSearch` stores stopped trials as complete,
and its restore does not survive a kill.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

import ray
from ray import tune
from ray.tune.execution import class_cache
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from reca_search.cluster import overrides
from reca_search.cluster.crashes import JobLog, cause_of_death, last_printed
from reca_search.cluster.resources import ResourcePlan
from reca_search.cluster.seats import Seats
from reca_search.cluster.stalls import Stalls
from reca_search.cluster.transfer import Supplies
from reca_search.cluster.worker import Order, Placement, Worker
from reca_search.training.jobs import Job, Report

_READ_SECONDS = 30
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_INIT": "1",  # which would start Ray with its defaults
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class Scheduler(Protocol):
    """Decides what is trained, and is told all that happens."""

    @property
    def plan(self) -> ResourcePlan: ...

    @property
    def checkpoint_seconds(self) -> float: ...

    @property
    def done(self) -> bool: ...

    def start(self) -> Job | None:
        """The next job, if one can start now."""

    def goes_on(self, job: Job, report: Report) -> bool:
        """Take in a report, and say whether the job is to train another epoch."""

    def lost(self, job: Job, reason: str, output: str) -> None:
        """The job's worker died. `reason` is one line, and `output` all that is known."""

    def note(self, text: str) -> None:
        """Show the user a line."""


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
    def __init__(self, scheduler: Scheduler, seats: Seats, cpus: int) -> None:
        super().__init__()
        self._scheduler, self._seats, self._cpus = scheduler, seats, cpus

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        plan = self._scheduler.plan
        if (share := self._seats.share(plan)) is None:
            return None
        with _leaving_on_error():
            job = self._scheduler.start()
            if job is None and self._scheduler.done:
                raise _Leave from None
        if job is None:
            return None
        self._seats.give(trial_id, share)
        return {"order": Order(job, plan, self._cpus, share, self._scheduler.checkpoint_seconds)}

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        """`_TrialScheduler` has already told the scheduler."""

    def save(self, checkpoint_path: str) -> None:
        """The study folder holds all the state."""

    def save_to_dir(self, *_: Any, **__: Any) -> None:
        """The study folder holds all the state."""


def _read_log(placement: Placement | None) -> tuple[str, bool]:
    """What `JobLog.read` gives on the job's node, or nothing if that is gone."""
    if placement:
        with suppress(OSError, ray.exceptions.RayError):
            if placement.node_id == ray.get_runtime_context().get_node_id():
                return placement.log.read()
            there = NodeAffinitySchedulingStrategy(placement.node_id, soft=False)
            read: Any = ray.remote(JobLog.read).options(num_cpus=0, scheduling_strategy=there)
            return ray.get(read.remote(placement.log), timeout=_READ_SECONDS)
    return "", False


class _TrialScheduler(FIFOScheduler):
    def __init__(self, scheduler: Scheduler, stalls: Stalls, seats: Seats) -> None:
        super().__init__()
        self._scheduler, self._stalls, self._seats = scheduler, stalls, seats
        self._placements: dict[Trial, Placement] = {}

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts pending trials by itself; the inherited choice scans all past ones."""

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._stalls.begin(trial.trial_id, trial.config["order"].job.name)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        job = trial.config["order"].job
        if placement := result.get("placement"):
            self._placements[trial] = placement
            self._stalls.begin(trial.trial_id, job.name, placement.place)
            self._seats.placed(trial.trial_id)
            return self.CONTINUE
        self._stalls.epoch_ended(trial.trial_id)
        with _leaving_on_error():
            if self._scheduler.goes_on(job, result["envelope"].take()):
                return self.CONTINUE
        self._stalls.end(trial.trial_id)
        self._seats.leave(trial.trial_id)
        return self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        job = trial.config["order"].job
        self._stalls.end(trial.trial_id)
        self._seats.leave(trial.trial_id)
        with _leaving_on_error():
            # `trial.get_error` looks in the storage folder, to which nothing has been copied.
            ray_error = Path(trial.error_file).read_text(errors="replace")
            output, out_of_memory = _read_log(self._placements.get(trial))
            reason = f"its worker died ({cause_of_death(ray_error, output, out_of_memory)})"
            if line := last_printed(output):
                self._scheduler.note(f"{job.name} last printed: {line}")
            details = f"{reason}\n\nIts last output:\n{output}\n\nRay reports:\n{ray_error}"
            self._scheduler.lost(job, reason, details)


class _Reminders(tune.Callback):
    def __init__(self, scheduler: Scheduler, stalls: Stalls) -> None:
        self._scheduler, self._stalls = scheduler, stalls

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        with _leaving_on_error():
            if line := self._stalls.without_epoch():
                self._scheduler.note(line)
            if line := self._stalls.without_worker():
                order, free = trials[-1].config["order"], ray.available_resources()
                self._scheduler.note(
                    f"{line} with {order.cpus} CPU and {order.gpu_share:.2g} GPU; "
                    f"Ray has {free.get('CPU', 0):g} CPU and {free.get('GPU', 0):g} GPU free"
                )


def work_through(scheduler: Scheduler, supplies: Supplies, attached: bool = False) -> None:
    """Run every job of the scheduler, on our own Ray or on an `attached` cluster."""
    settings = _TUNE_SETTINGS | {"TUNE_MAX_PENDING_TRIALS_PG": str(scheduler.plan.parallel)}
    stalls, seats = Stalls(), Seats()
    with (
        tempfile.TemporaryDirectory(prefix="reca-tune-", ignore_cleanup_errors=True) as scratch,
        overrides.environment(settings),
        # With variables of its own, an actor could not take over a worker that is warm already.
        overrides.attributes(class_cache, DEFAULT_ENV_VARS={}, ENV_VARS_TO_PROPAGATE=()),
    ):
        try:
            tune.run(
                tune.with_parameters(Worker, supplies=supplies),
                name="study",
                storage_path=scratch,
                search_alg=_Searcher(scheduler, seats, scheduler.plan.threads if attached else 1),
                scheduler=_TrialScheduler(scheduler, stalls, seats),
                callbacks=[_Reminders(scheduler, stalls)],
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
                verbose=0,
            )
        except _Leave as leave:
            if leave.__cause__:
                raise leave.__cause__ from None
