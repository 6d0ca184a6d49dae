"""The tasks that a study can name. Nothing here imports torch."""

import pkgutil
from dataclasses import dataclass

from pydantic import BaseModel

from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.language.config import TextConfig
from reca_search.tasks.loop import LoopTerms
from reca_search.tasks.task import BaseTask


@dataclass(frozen=True)
class TaskKind:
    """The keys that a task takes under `data`, and its class as `module:Class`."""

    data: type[BaseModel]
    target: str

    def load(self) -> type[BaseTask]:
        task: type[BaseTask] = pkgutil.resolve_name(self.target)
        return task


DEFAULT_TASK = "image_classification"
LANGUAGE_TASK = "language_modelling"
LOOP_TASK = "own_loop"  # which a study names by its function, as file.py:train
TASKS = {
    LOOP_TASK: TaskKind(LoopTerms, "reca_search.tasks.loop:OwnLoop"),
    DEFAULT_TASK: TaskKind(DataConfig, "reca_search.tasks.images.task:ImageClassification"),
    LANGUAGE_TASK: TaskKind(TextConfig, "reca_search.tasks.language.task:LanguageModelling"),
}
