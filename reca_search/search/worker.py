"""Trains jobs in a Ray actor, one epoch for each call from Tune."""

import time
import traceback
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from reca_search.errors import InputError
from reca_search.search.jobs import Job, Report
from reca_search.search.supplies import Supplies
from reca_search.study.code import located
from reca_search.study.resources import Plan
from reca_search.training import learned
from reca_search.training.records import Diverged

if TYPE_CHECKING:
    from reca_search.training.trainer import Trainer

_PACKAGE = str(Path(__file__).parents[1])


@dataclass(frozen=True)
class Order:
    """A job, and what it may use."""

    job: Job
    plan: Plan
    checkpoint_seconds: float


class Envelope:
    """Carries a report. Tune keeps every trial's last result, so the driver empties this."""

    def __init__(self, report: Report) -> None:
        self._content = [report]

    def take(self) -> Report:
        return self._content.pop()


class Worker(tune.Trainable):
    """Reports a job's error instead of raising it, so that the warm actor lives on."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        plan = config["order"].plan
        return tune.PlacementGroupFactory([{"CPU": plan.threads, "GPU": plan.gpu_share}])

    def setup(self, config: dict[str, Any], supplies: Supplies) -> None:  # type: ignore[override]
        self._supplies = supplies
        context = ray.get_runtime_context()
        cards = [f"GPU {card}" for card in context.get_accelerator_ids()["GPU"]]
        self._place = ", ".join([f"node {context.get_node_id()[:8]}", *cards])
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._order: Order = new_config["order"]
        self._trainer: Trainer | None = None
        self._saved = time.monotonic()
        return True

    def step(self) -> dict[str, Any]:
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
        return {"envelope": Envelope(report)}

    def _report(self, outcome: Any, **more: Any) -> Report:
        history, cost = (self._trainer.history, self._trainer.cost) if self._trainer else ([], None)
        return Report(outcome, tuple(history), cost, self._place, **more)

    def _begin(self) -> tuple["Trainer", tuple[str, ...]]:
        import torch

        from reca_search.training.trainer import Trainer

        job, plan = self._order.job, self._order.plan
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

    def _train_an_epoch(self) -> Report:
        trainer, notes = (self._trainer, ()) if self._trainer else self._begin()
        self._trainer, job = trainer, self._order.job
        epoch = trainer.run_epoch()
        if epoch.score and epoch.number == job.config.recipe.epochs:
            report = self._report("finished", notes=notes)
            if epoch.score.top1 > job.keep_above:
                sites = learned.to_bytes(trainer.learned())
                return replace(report, weights=trainer.weights(), learned=sites)
            return report
        # Save now if the next epoch would end too long after the last checkpoint.
        if time.monotonic() + epoch.seconds - self._saved < self._order.checkpoint_seconds:
            return self._report("running", notes=notes)
        self._saved = time.monotonic()
        return self._report("running", notes=notes, checkpoint=trainer.checkpoint())
