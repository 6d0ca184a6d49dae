"""Brings a worker the data, the user's files and a checkpoint, with no shared file system."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from reca_search import files
from reca_search.cache import cache_root, writing_to
from reca_search.config.code import located
from reca_search.tasks.images.data.records import Dataset
from reca_search.training.jobs import Job
from reca_search.training.records import RunConfig

CHUNK_BYTES = 32 * 2**20


@ray.remote(num_cpus=0)
def _read_chunk(path: Path, offset: int) -> bytes:
    try:
        with path.open("rb") as file:
            return os.pread(file.fileno(), CHUNK_BYTES, offset)
    except FileNotFoundError:
        return b""


def _this_node() -> str:
    return str(ray.get_runtime_context().get_node_id())


@dataclass(frozen=True)
class Supplies:
    """What every job of a study needs. Made on the driver, used on a worker."""

    dataset: Dataset
    code: Mapping[str, bytes] = field(repr=False)
    sizes: Mapping[str, int]  # of the data set's files
    driver: str

    @classmethod
    def offer(cls, dataset: Dataset, code: Mapping[str, bytes]) -> "Supplies":
        sizes = {path.name: path.stat().st_size for path in dataset.folder.iterdir()}
        return cls(dataset, code, sizes, _this_node())

    def _chunks(self, path: Path) -> Iterator[bytes]:
        there = NodeAffinitySchedulingStrategy(self.driver, soft=False)
        read, offset = _read_chunk.options(scheduling_strategy=there), 0
        while chunk := ray.get(read.remote(path, offset)):
            offset += len(chunk)
            yield chunk

    def fetch(self, job: Job) -> tuple[RunConfig, Dataset, bytes | None]:
        """The job's configuration, data and checkpoint, on this node."""
        config = located(job.config, self.local_file)
        return config, self.local_dataset(), self.checkpoint(job.folder.checkpoint)

    def checkpoint(self, path: Path) -> bytes | None:
        """The driver's file, if there is one."""
        if _this_node() != self.driver:
            return b"".join(self._chunks(path)) or None
        return path.read_bytes() if path.exists() else None

    def local_dataset(self) -> Dataset:
        """The data on this node, where the first worker to ask copies it for all."""
        if _this_node() == self.driver:
            return self.dataset
        folder = cache_root() / "prepared" / self.dataset.folder.name
        with writing_to(folder, lambda _: None):
            for name, size in self.sizes.items():
                if not (folder / name).exists() or (folder / name).stat().st_size != size:
                    with files.replacing(folder / name) as scratch, scratch.open("wb") as copy:
                        copy.writelines(self._chunks(self.dataset.folder / name))
        return replace(self.dataset, folder=folder)

    def local_file(self, stored: str) -> Path:
        """Where one of the user's files lies on this node, with the modules that it imports."""
        digest = hashlib.sha256(repr(sorted(self.code.items())).encode()).hexdigest()[:24]
        folder = cache_root() / "code" / digest
        for name, content in self.code.items():
            if not (folder / name).exists():
                files.write(folder / name, content)
        return folder / stored
