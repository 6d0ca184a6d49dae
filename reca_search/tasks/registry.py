"""The tasks that a study can name. Nothing here imports torch."""

import pkgutil
from dataclasses import dataclass

from reca_search.keys import Section
from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.language.config import TextConfig
from reca_search.tasks.task import Task


@dataclass(frozen=True)
class TaskKind:
    """The keys that a task takes under `data`, and its class as `module:Class`."""

    data: type[Section]
    target: str

    def load(self) -> type[Task]:
        task: type[Task] = pkgutil.resolve_name(self.target)
        return task


DEFAULT_TASK = "image_classification"
LANGUAGE_TASK = "language_modelling"
TASKS = {
    DEFAULT_TASK: TaskKind(DataConfig, "reca_search.tasks.images.task:ImageClassification"),
    LANGUAGE_TASK: TaskKind(TextConfig, "reca_search.tasks.language.task:LanguageModelling"),
}
