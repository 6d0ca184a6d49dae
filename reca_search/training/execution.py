"""Carries out a job an epoch at a time, and turns whatever happens into a report."""

import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reca_search.errors import InputError
from reca_search.training import learned
from reca_search.training.jobs import Job, Report
from reca_search.training.records import Diverged

if TYPE_CHECKING:
    from reca_search.training.trainer import Trainer

_PACKAGE = str(Path(__file__).parents[1])


class Execution:
    """One job in one worker. `fetch` gives its configuration, data and checkpoint on this node."""

    def __init__(
        self,
        job: Job,
        fetch: Callable[[], Any],
        device: str,
        threads: int,
        checkpoint_seconds: float,
        worker: str,
    ) -> None:
        self._job, self._fetch, self._worker = job, fetch, worker
        self._device, self._threads, self._checkpoint_seconds = device, threads, checkpoint_seconds
        self._trainer: Trainer | None = None
        self._saved = time.monotonic()

    def advance(self) -> Report:
        """Train the next epoch. An error is reported, not raised, so that the worker lives on."""
        import torch

        try:
            with warnings.catch_warnings(record=True) as caught:
                report = self._train_an_epoch()
            # No one sees a worker's output, so our own warnings go to the driver.
            ours = [str(each.message) for each in caught if each.filename.startswith(_PACKAGE)]
            report = replace(report, notes=(*report.notes, *ours))
        except Diverged as error:
            report = self._report("diverged", message=f"diverged: {error}")
        except Exception as error:
            crowded = isinstance(error, torch.OutOfMemoryError)
            report = self._report(
                "out of memory" if crowded else "error",
                message=f"{type(error).__name__}: {error}".split("\n")[0][:300],
                traceback=traceback.format_exc(),
            )
        if report.outcome != "running":
            self._trainer = None
        return report

    def _report(self, outcome: Any, **more: Any) -> Report:
        history, cost = (self._trainer.history, self._trainer.cost) if self._trainer else ([], None)
        return Report(outcome, tuple(history), cost, self._worker, **more)

    def _begin(self) -> tuple["Trainer", tuple[str, ...]]:
        import torch

        from reca_search.training.trainer import Trainer

        torch.set_num_threads(self._threads)
        job, (config, dataset, checkpoint) = self._job, self._fetch()
        try:
            return Trainer(config, dataset, self._device, checkpoint), ()
        except InputError as error:
            if checkpoint is None:
                raise
            note = f"{job.name}: {error}; it starts again from epoch 1"
            return Trainer(config, dataset, self._device), (note,)

    def _train_an_epoch(self) -> Report:
        trainer, notes = (self._trainer, ()) if self._trainer else self._begin()
        self._trainer, job = trainer, self._job
        epoch = trainer.run_epoch()
        if epoch.score and epoch.number == job.config.recipe.epochs:
            report = self._report("finished", notes=notes)
            if epoch.score.top1 > job.keep_above:
                sites = learned.to_bytes(trainer.learned())
                return replace(report, weights=trainer.weights(), learned=sites)
            return report
        # Save now if the next epoch would end too long after the last checkpoint.
        if time.monotonic() + epoch.seconds - self._saved < self._checkpoint_seconds:
            return self._report("running", notes=notes)
        self._saved = time.monotonic()
        return self._report("running", notes=notes, checkpoint=trainer.checkpoint())
