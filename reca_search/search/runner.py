"""Trains a worker's jobs, an epoch at a time, and reports on each epoch."""

import time
import traceback
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from reca_search.errors import InputError
from reca_search.search.jobs import Order, Report
from reca_search.search.supplies import Supplies
from reca_search.study.code import located
from reca_search.training import learned
from reca_search.training.records import Diverged
from reca_search.training.trainer import Trainer

_PACKAGE = str(Path(__file__).parents[1])


@cache
def _warned() -> list[str]:
    """Our own warnings in this process from now on. No one sees a worker's output."""
    ours: list[str] = []

    def keep(message: Warning | str, _: Any, filename: str, *__: Any) -> None:
        if filename.startswith(_PACKAGE) and str(message) not in ours:
            ours.append(str(message))

    warnings.showwarning = keep  # type: ignore[assignment]
    return ours


class Runner:
    """Reports a job's error instead of raising it, so that the warm process lives on."""

    def __init__(self, supplies: Supplies, place: str) -> None:
        self._supplies, self._place = supplies, place
        self._warned = _warned()
        self._trainer: Trainer | None = None
        self._saved = 0.0

    def drop(self) -> None:
        """Forget the present job, so that the next epoch begins another."""
        self._trainer = None

    def epoch(self, order: Order) -> Report:
        """Train the job's next epoch."""
        try:
            report = self._train_an_epoch(order)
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
            self.drop()
        return replace(report, notes=(*report.notes, *self._warned))

    def _report(self, outcome: Any, **more: Any) -> Report:
        history, cost = (self._trainer.history, self._trainer.cost) if self._trainer else ([], None)
        return Report(outcome, tuple(history), cost, self._place, **more)

    def _begin(self, order: Order) -> tuple[Trainer, tuple[str, ...]]:
        job, plan = order.job, order.plan
        self._saved = time.monotonic()
        torch.set_num_threads(plan.threads)
        config = located(job.config, self._supplies.local_file)
        dataset = self._supplies.local_dataset()
        checkpoint = self._supplies.checkpoint(job.folder.checkpoint)
        try:
            return Trainer(config, dataset, plan.device, checkpoint), ()
        except InputError as error:
            if checkpoint is None:
                raise
            note = f"{job.name}: {error}; it starts again from epoch 1"
            return Trainer(config, dataset, plan.device), (note,)

    def _train_an_epoch(self, order: Order) -> Report:
        trainer, notes = (self._trainer, ()) if self._trainer else self._begin(order)
        self._trainer, job = trainer, order.job
        epoch = trainer.run_epoch()
        if epoch.score and epoch.number == job.config.recipe.epochs:
            report = self._report("finished", notes=notes)
            if epoch.score.top1 > job.keep_above:
                sites = learned.to_bytes(trainer.learned())
                return replace(report, weights=trainer.weights(), learned=sites)
            return report
        # Save now if the next epoch would end too long after the last checkpoint.
        if time.monotonic() + epoch.seconds - self._saved < order.checkpoint_seconds:
            return self._report("running", notes=notes)
        self._saved = time.monotonic()
        return self._report("running", notes=notes, checkpoint=trainer.checkpoint())
