"""How long an epoch will take, from a few real steps."""

import itertools
import time
from contextlib import closing, suppress

from reca_search.tasks.task import BaseTask, Task
from reca_search.training.records import Diverged, RunConfig
from reca_search.training.start import start_run
from reca_search.training.trainer import STEPS_PER_SCORED_BATCH, Trainer
from reca_search.user_code.process_state import preserved_process_state
from reca_search.user_code.tracebacks import reported_as

_SECONDS = 0.25  # to measure for, unless a single step takes longer
# On a CPU a step's time is about proportional to its examples, so a large network is timed on few.
_CPU_FLOPS = 8e9
_LOOP_SECONDS = 30
_SCORING_COST = 1 / 3  # of an example, next to training on it: there is no backward pass


@preserved_process_state()
def seconds_to_prepare(config: RunConfig, task: BaseTask, device: str) -> float:
    """The time before a run's first epoch. On a GPU it compiles what this process has not yet."""
    start = time.perf_counter()
    start_run(config, task, device).prepare()
    return time.perf_counter() - start


@preserved_process_state()
def seconds_per_epoch(config: RunConfig, task: BaseTask, device: str) -> float:
    """The time of one `Trainer.run_epoch` once warm, with torch's present thread count."""
    if not isinstance(task, Task):
        return _seconds_of_a_loop(config, task, device)
    trainer, size = Trainer(config, task, device), config.recipe.batch_size
    if device == "cpu":
        size = min(size, max(8, int(_CPU_FLOPS / max(1, trainer.cost.flops))))
    batch = next(trainer.training.training(size, config.seed, 0, config.recipe.augment))
    trainer.prepare()
    step = trainer.chosen_step
    step(*batch, 0.0).item()  # compiles kernels and takes memory
    start = time.perf_counter()
    for steps in itertools.count(1):  # noqa: B007
        step(*batch, 0.0).item()
        if (seconds := time.perf_counter() - start) > _SECONDS:
            break
    trained, scored, recipe = len(trainer.training), len(trainer.scoring), config.recipe
    if recipe.steps:
        trained = recipe.steps * recipe.batch_size // recipe.epochs
        scored = min(scored, trained // STEPS_PER_SCORED_BATCH + scored // recipe.epochs)
    examples = trained + _SCORING_COST * scored
    return seconds / (steps * len(batch[0])) * examples


def _seconds_of_a_loop(config: RunConfig, task: BaseTask, device: str) -> float:
    """The first epoch also sets the loop up, so if that was quick the second is timed."""
    with (
        reported_as(f"{config.model.name} failed"),
        closing(start_run(config, task, device)) as run,
    ):
        with suppress(Diverged):
            if run.run_epoch().seconds < _LOOP_SECONDS and config.recipe.epochs > 1:
                run.run_epoch()
        return run.history[-1].seconds if run.history else 0.0
