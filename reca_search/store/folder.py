"""The study folder: where each file lies, and how it is read and written."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from reca_search import files
from reca_search.errors import InputError
from reca_search.settings import user_path
from reca_search.store.records import Finalist, Manifest, Round, Run

FORMAT = 1
RUNS = Path("runs")  # where studies go unless told otherwise


@cache
def adapter(kind: Any) -> TypeAdapter[Any]:
    """Turns a record into JSON and back."""
    return TypeAdapter(kind)


def _read(path: Path, kind: Any) -> Any:
    try:
        return adapter(kind).validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {error.errors()[0]['msg']}") from None


def _write(path: Path, kind: Any, record: Any) -> None:
    files.write(path, adapter(kind).dump_json(record, indent=1))


@dataclass(frozen=True)
class RunFolder:
    """The files of one search trial or final run."""

    path: Path

    @property
    def record(self) -> Path:
        """Written when the run ends."""
        return self.path / "run.json"

    @property
    def checkpoint(self) -> Path:
        """Only while the run is unfinished."""
        return self.path / "checkpoint.safetensors"

    @property
    def weights(self) -> Path:
        """Only for each contender's best trial, and each finalist's first seed."""
        return self.path / "weights.safetensors"

    @property
    def learned(self) -> Path:
        """Kept wherever the weights are."""
        return self.path / "learned.safetensors"

    @property
    def error(self) -> Path:
        """The traceback of a run that failed."""
        return self.path / "error.txt"

    def read(self) -> Run | None:
        """The run, or None if it has not ended."""
        return _read(self.record, Run) if self.record.exists() else None

    def write(self, run: Run) -> None:
        _write(self.record, Run, run)


@dataclass(frozen=True)
class StudyFolder:
    """All that a study stores. It holds no absolute path that reading it depends on."""

    path: Path

    @classmethod
    def open(cls, path: str | Path) -> "StudyFolder":
        """An existing study's folder, in a format that this version reads."""
        folder = cls(user_path(path))
        if not folder.study_file.is_file():
            likely = cls(RUNS / folder.path.stem)
            hint = f" (did you mean {likely.path}?)" if likely.study_file.is_file() else ""
            raise InputError(f"{path} is not a study folder: it has no study.yaml{hint}")
        stated = re.search(rb"^format: (\d+)", folder.study_file.read_bytes(), re.MULTILINE)
        if stated is None:
            raise InputError(f"{path} is not a study folder: its study.yaml states no format")
        if int(stated[1]) > FORMAT:
            raise InputError(
                f"{path} has format {int(stated[1])}, from a newer reca-search; "
                f"this one reads up to format {FORMAT}. Upgrade reca-search to open it"
            )
        return folder

    @property
    def study_file(self) -> Path:
        return self.path / "study.yaml"

    @property
    def database(self) -> Path:
        return self.path / "optuna.db"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def code(self) -> Path:
        """Copies of the user's own files, to which `file.py:name` in a trial's config points."""
        return self.path / "code"

    def trial(self, number: int) -> RunFolder:
        return RunFolder(self.path / "trials" / f"{number:04}")

    def final(self, finalist: Finalist, seed: int) -> RunFolder:
        return RunFolder(self.path / "finals" / finalist.key / f"seed-{seed}")

    def read_manifest(self) -> Manifest:
        return _read(self.path / "manifest.json", Manifest)

    def write_manifest(self, manifest: Manifest) -> None:
        _write(self.path / "manifest.json", Manifest, manifest)

    def read_rounds(self) -> list[Round]:
        """Every round of finals, oldest first. Only the last can be unfinished."""
        path = self.path / "finals" / "rounds.json"
        return _read(path, list[Round]) if path.exists() else []

    def write_rounds(self, rounds: list[Round]) -> None:
        _write(self.path / "finals" / "rounds.json", list[Round], rounds)

    def missing(self, finals: Round) -> list[tuple[Finalist, int]]:
        """The runs of a round that have not ended. Like ones adjoin, to reuse a GPU's graph."""
        return [
            (finalist, seed)
            for finalist in finals.finalists
            for seed in finals.seeds
            if not self.final(finalist, seed).record.exists()
        ]
