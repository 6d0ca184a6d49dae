"""A user's own training loop as a task. We know nothing of its data, and it trains itself."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from reca_search.cache import cache_root
from reca_search.keys import Section, one_of, scalar
from reca_search.settings import Choice
from reca_search.tasks.metric import Metric
from reca_search.tasks.task import BaseTask, TaskSummary


class MetricKeys(Section):
    """The score that your own loop yields."""

    name: Annotated[str, scalar("Its key, if the loop yields a dict", Choice(""))] = "score"
    direction: Annotated[
        Literal["maximize", "minimize"] | None, one_of("Which is better", "maximize", "minimize")
    ] = None


class LoopTerms(BaseModel):
    """What a study asks of a loop. It stands where another task has its `data`."""

    metric: str
    direction: Literal["maximize", "minimize"]
    # The settings that the loop must use, each with why: "is tuned".
    settings: dict[str, str] = Field(exclude=True)


@dataclass(frozen=True)
class OwnLoop(BaseTask):
    settings: dict[str, str]
    working_folder: Path  # to which the loop's paths are relative

    @property
    def description(self) -> list[str]:
        return [f"Metric: {self.summary.metric.name}, to {self.summary.metric.direction}"]

    @classmethod
    def prepare(
        cls,
        data: LoopTerms,
        notify: Callable[[str], None],
        scratch: Path | None = None,
        stored: TaskSummary | None = None,
    ) -> "OwnLoop":
        metric = Metric(data.metric, data.metric, data.direction)
        summary = TaskSummary(
            "its own data", f"{metric.direction} {metric.name}", metrics=(metric,)
        )
        (nothing := cache_root() / "loop").mkdir(parents=True, exist_ok=True)
        return cls(summary, nothing, (), data.settings, Path.cwd())
