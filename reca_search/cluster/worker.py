"""Trains jobs in a Ray actor, one epoch for each call from Tune."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock
from ray import tune

from reca_search.cluster.crashes import JobLog, trace_crashes
from reca_search.cluster.resources import ResourcePlan
from reca_search.cluster.transfer import Supplies
from reca_search.training.execution import Execution
from reca_search.training.jobs import Job, Report

_POLL_SECONDS = 0.002  # less than an epoch's report takes to be answered, so that turns alternate


@dataclass(frozen=True)
class Order:
    """A job, and what it may use."""

    job: Job
    plan: ResourcePlan
    cpus: int  # as Ray counts them
    gpu_share: float
    checkpoint_seconds: float


@dataclass(frozen=True)
class Placement:
    """Where a job trains. The driver is told first, since the first epoch may never end."""

    node_id: str
    place: str  # the node and the card, for people to read
    log: JobLog


class Envelope:
    """Carries a report. Tune keeps every trial's last result, so the driver empties this."""

    def __init__(self, report: Report) -> None:
        self._content = [report]

    def take(self) -> Report:
        return self._content.pop()


class Worker(tune.Trainable):
    """Reports a job's error instead of raising it, so that the warm actor lives on.

    A `GpuFault` is raised: Tune then ends the actor, and the job goes on in a new one.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        order: Order = config["order"]
        return tune.PlacementGroupFactory([{"CPU": order.cpus, "GPU": order.gpu_share}])

    def setup(self, config: dict[str, Any], supplies: Supplies) -> None:  # type: ignore[override]
        self._supplies = supplies
        context = ray.get_runtime_context()
        cards = [f"GPU {card}" for card in context.get_accelerator_ids()["GPU"]]
        self._node_id = context.get_node_id()
        self._place = ", ".join([f"node {self._node_id[:8]}", *cards])
        # Every trial's folder on a node has the same parent.
        self._card_lock = FileLock(Path(self.logdir).with_name(f"{'-'.join(cards)}.lock"))
        self._execution: Execution | None = None
        trace_crashes()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        order: Order = new_config["order"]
        self.cleanup()
        self._execution = Execution(
            order.job,
            partial(self._supplies.fetch, order.job),
            order.plan.device,
            order.plan.threads,
            order.checkpoint_seconds,
            self._place,
            partial(self._card_lock.acquire, poll_interval=_POLL_SECONDS)
            if order.plan.take_turns
            else nullcontext,
        )
        return True

    def cleanup(self) -> None:
        if self._execution:
            self._execution.close()

    def step(self) -> dict[str, Any]:
        if self.iteration == 0:
            log = JobLog.begin(Path(self.logdir, "output.txt"))
            return {"placement": Placement(self._node_id, self._place, log)}
        assert self._execution
        return {"envelope": Envelope(self._execution.advance())}
