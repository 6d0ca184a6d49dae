"""Carries out a job an epoch at a time, and turns whatever happens into a report."""

import gc
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reca_search.errors import InputError
from reca_search.tasks.task import BaseTask
from reca_search.training import learned
from reca_search.training.jobs import Job, Report
from reca_search.training.records import Diverged, History
from reca_search.user_code.tracebacks import describe_error

if TYPE_CHECKING:
    from reca_search.training.start import AnyTrainer

_PACKAGE = str(Path(__file__).parents[1])
_LONG_SECONDS = 10


class GpuFault(RuntimeError):
    """CUDA has failed, and this process can train nothing more."""


class Execution:
    """One job in one worker. `fetch` gives its task and its checkpoint on this node.

    Each epoch trains within a `turn`, which jobs that share a card take one at a time.
    """

    def __init__(
        self,
        job: Job,
        fetch: Callable[[], tuple[BaseTask, bytes | None]],
        device: str,
        threads: int,
        checkpoint_seconds: float,
        worker: str,
        turn: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self._job, self._fetch, self._worker, self._turn = job, fetch, worker, turn
        self._device, self._threads, self._checkpoint_seconds = device, threads, checkpoint_seconds
        self._trainer: AnyTrainer | None = None
        self._saved = time.monotonic()

    def advance(self) -> Report:
        """Train the next epoch. Any error but a GpuFault is reported, so the worker lives on."""
        from reca_search.training.cuda.errors import is_gpu_fault, is_out_of_memory

        try:
            with warnings.catch_warnings(record=True) as caught:
                report = self._train_an_epoch()
            # No one sees a worker's output, so our own warnings go to the driver.
            ours = [str(each.message) for each in caught if each.filename.startswith(_PACKAGE)]
            report = replace(report, notes=(*report.notes, *ours))
        except Diverged as error:
            report = self._report("diverged", message=f"diverged: {error}")
        except (Exception, SystemExit) as error:
            if is_gpu_fault(error):
                raise GpuFault(str(error).strip().partition("\n")[0]) from error
            report = self._report(
                "out of memory" if is_out_of_memory(error) else "error",
                message=" ".join(describe_error(error).split())[:400],
                traceback=traceback.format_exc(),
            )
            if report.loop and isinstance(error, InputError):
                message = f"{self._job.config.model.name}: {error}"
                report = replace(report, message=message, bad_input=True)
        if report.outcome != "running":
            self.close()
        return report

    def close(self) -> None:
        """End the run, also one that is pruned, before the worker takes another."""
        trainer, self._trainer = self._trainer, None
        if trainer:
            with suppress(Exception):  # a loop's own clean-up may fail, but its scores stand
                trainer.close()

    def _report(self, outcome: Any, **more: Any) -> Report:
        if not (trainer := self._trainer):
            return Report(outcome, worker=self._worker, **more)
        history, step = History.of(trainer.history), trainer.step_kind
        facts = getattr(trainer, "facts", None)
        return Report(outcome, history, trainer.cost, self._worker, step=step, loop=facts, **more)

    def _begin(self) -> tuple["AnyTrainer", tuple[str, ...]]:
        import torch

        from reca_search.training.start import start_run

        torch.set_num_threads(self._threads)
        if self._device == "cuda":
            from torch._inductor import config

            config.compile_threads = self._threads  # else up to 32 processes for each worker
            gc.collect()  # the last job's graphs
            torch.cuda.empty_cache()
        job, (task, checkpoint) = self._job, self._fetch()
        try:
            return start_run(job.config, task, self._device, checkpoint), ()
        except InputError as error:
            if checkpoint is None:
                raise
            note = f"{job.name}: {error}; it starts again from epoch 1"
            return start_run(job.config, task, self._device), (note,)

    def _train_an_epoch(self) -> Report:
        trainer, notes = (self._trainer, ()) if self._trainer else self._begin()
        self._trainer, job = trainer, self._job
        start = time.monotonic()
        trainer.prepare()
        seconds = time.monotonic() - start
        if seconds > _LONG_SECONDS and trainer.step_kind == "compiled graph":
            notes = (*notes, f"{job.name}: compiling its step took {seconds:.0f} s")
        with self._turn():
            epoch = trainer.run_epoch()
        if epoch.score and epoch.number == job.config.recipe.epochs:
            report = self._report("finished", notes=notes)
            worth_keeping = trainer.task.summary.metric.rank(epoch.score) >= job.keep_from
            return self._with_weights(report, trainer) if worth_keeping else report
        # Save now if the next epoch would end too long after the last checkpoint.
        if time.monotonic() + epoch.seconds - self._saved < self._checkpoint_seconds:
            return self._report("running", notes=notes)
        self._saved = time.monotonic()
        return self._report("running", notes=notes, checkpoint=trainer.checkpoint())

    def _with_weights(self, report: Report, trainer: "AnyTrainer") -> Report:
        report = replace(report, weights=trainer.weights())
        try:
            return replace(report, learned=learned.to_bytes(trainer.learned()))
        except Exception as error:
            # A user's activation may fail on inputs that training never gave it. The run stands.
            family = self._job.config.activation.family
            note = f"What {family} learned cannot be drawn: {describe_error(error)}"
            return replace(report, notes=(*report.notes, note))
