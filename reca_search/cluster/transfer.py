"""Brings a worker the data, the user's files and a checkpoint, with no shared file system."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from reca_search import files
from reca_search.cache import cache_root, fill
from reca_search.store.folder import RunFolder
from reca_search.tasks.task import BaseTask
from reca_search.training.jobs import Job
from reca_search.user_code.reference import CodeReference
from reca_search.user_code.sources import Sources, provide, sources_of

CHUNK_BYTES = 32 * 2**20


@ray.remote(num_cpus=0)
def _read_chunk(path: Path, offset: int) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)
    except FileNotFoundError:
        return b""


def _this_node() -> str:
    return str(ray.get_runtime_context().get_node_id())


@dataclass(frozen=True)
class Supplies:
    """What every job of a study needs. Made on the driver, used on a worker."""

    task: BaseTask
    code: Mapping[CodeReference, Sources] = field(repr=False)
    file_names: tuple[str, ...]  # in the task's folder
    driver: str

    @classmethod
    def offer(cls, task: BaseTask, code: Iterable[CodeReference]) -> "Supplies":
        names = tuple(path.name for path in task.folder.iterdir())
        return cls(task, {each: sources_of(each) for each in code}, names, _this_node())

    def fetch(self, job: Job) -> tuple[BaseTask, bytes | None]:
        """Make the job's code known on this node, and return its task and any checkpoint."""
        for code in job.config.code:
            provide(code, self.code[code])
        checkpoint = RunFolder(job.folder).checkpoint
        if _this_node() == self.driver:
            return self.task, checkpoint.read_bytes() if checkpoint.exists() else None
        return self._copied_task(), b"".join(self._chunks(checkpoint)) or None

    def _chunks(self, path: Path) -> Iterator[bytes]:
        there = NodeAffinitySchedulingStrategy(self.driver, soft=False)
        read, offset = _read_chunk.options(scheduling_strategy=there), 0
        while chunk := ray.get(read.remote(path, offset)):
            offset += len(chunk)
            yield chunk

    def _copied_task(self) -> BaseTask:
        """The first worker on a node to ask copies the data for all."""
        folder = cache_root() / "copied" / self.task.folder.name

        def copy_all() -> None:
            for name in self.file_names:
                with files.replacing(folder / name) as scratch, scratch.open("wb") as copy:
                    copy.writelines(self._chunks(self.task.folder / name))

        fill(folder, self.task.summary.fingerprint, copy_all, lambda _: None)
        return replace(self.task, folder=folder)
