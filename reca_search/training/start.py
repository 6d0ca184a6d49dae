"""Starts a run: our trainer on a task's batches, or a user's own loop."""

from reca_search.tasks.loop import OwnLoop
from reca_search.tasks.task import BaseTask, Task
from reca_search.training.loop.trainer import LoopTrainer
from reca_search.training.records import RunConfig
from reca_search.training.trainer import Trainer

AnyTrainer = Trainer | LoopTrainer


def start_run(
    config: RunConfig, task: BaseTask, device: str, checkpoint: bytes | None = None
) -> AnyTrainer:
    """Call its `run_epoch` for each epoch, and then `close` it."""
    if isinstance(task, OwnLoop):
        return LoopTrainer(config, task, device, checkpoint)
    assert isinstance(task, Task)
    return Trainer(config, task, device, checkpoint)
