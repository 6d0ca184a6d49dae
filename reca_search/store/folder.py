"""The study folder: where each file lies, and how it is read and written."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from reca_search import files
from reca_search.config.entries import code_folder
from reca_search.errors import InputError
from reca_search.store.contest import Contest, Finalist
from reca_search.store.ledger import Ledger
from reca_search.store.records import Manifest, Run, Trial
from reca_search.training.records import RunConfig
from reca_search.user_code.reference import CodeReference
from reca_search.user_code.sources import Sources, read_code, sources_of


@cache
def adapter(kind: Any) -> TypeAdapter[Any]:
    """Turns a record into JSON and back."""
    return TypeAdapter(kind)


def folder_name(config: RunConfig) -> str:
    """A name that only this configuration has."""
    digest = hashlib.sha256(json.dumps(asdict(config), sort_keys=True).encode()).hexdigest()
    family = str(config.activation.family).rpartition(":")[2]
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', family)}-{digest[:10]}"


@dataclass(frozen=True)
class RunFolder:
    """The files of one run."""

    path: Path

    @property
    def record(self) -> Path:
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
        """The traceback or the last output of a run that failed."""
        return self.path / "error.txt"


class StudyFolder:
    """All that a study stores. It holds no absolute path that reading it depends on."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.study_file, self.manifest = path / "study.yaml", path / "manifest.json"
        self.summary, self.report = path / "summary.json", path / "report.html"
        self.database, self.contest = path / "optuna.db", path / "finals" / "contest.json"

    def trial(self, number: int) -> RunFolder:
        return RunFolder(self.path / "trials" / f"{number:04}")

    def tuning(self, config: RunConfig) -> RunFolder:
        return RunFolder(self.path / "tuning" / folder_name(config))

    def final(self, finalist: Finalist, seed: int) -> RunFolder:
        return RunFolder(self.path / "finals" / finalist.key / f"seed-{seed}")

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.path)

    def write(self, path: Path, content: str | bytes) -> None:
        """Write one of the study's files, whole or not at all."""
        self.ledger.add(path)
        files.write(path, content)

    def write_record(self, path: Path, record: Manifest | Run | Contest) -> None:
        kind: Any = type(record)
        self.write(path, adapter(kind).dump_json(record, indent=1))

    def _read(self, path: Path, kind: Any) -> Any:
        try:
            return adapter(kind).validate_json(path.read_bytes())
        except ValidationError as error:
            raise InputError(f"{path} is damaged: {error.errors()[0]['msg']}") from None

    def read_manifest(self) -> Manifest:
        if not self.manifest.exists():
            raise InputError(f"{self.path} has no results yet: there is no {self.manifest}")
        return self._read(self.manifest, Manifest)

    def read_trials(self) -> list[Trial]:
        """Every trial, by number, also while the study runs."""
        folders = (path.parent.name for path in self.path.glob("trials/*/run.json"))
        count = max((int(name) + 1 for name in folders if name.isdecimal()), default=0)
        try:
            return [self._read(self.trial(number).record, Trial) for number in range(count)]
        except FileNotFoundError as error:
            raise InputError(f"{error.filename} is gone, and the study needs it") from None

    def read_tuning(self) -> list[Run]:
        return [self._read(path, Run) for path in sorted(self.path.glob("tuning/*/run.json"))]

    def read_finals(self, finalist: Finalist) -> list[Run]:
        """All the final runs of a finalist, in no order."""
        paths = (self.path / "finals" / finalist.key).glob("seed-*/run.json")
        return [self._read(path, Run) for path in paths]

    def read_contest(self) -> Contest:
        return self._read(self.contest, Contest) if self.contest.exists() else Contest()

    def read_final(self, finalist: Finalist, seed: int) -> Run | None:
        """The run, or None if it is still to be done."""
        path = self.final(finalist, seed).record
        run = self._read(path, Run) if path.exists() else None
        return run if run and run.state != "FAIL" else None

    def write_code(self, code: CodeReference) -> None:
        for name, content in sources_of(code).files.items():
            self.write(self.path / code_folder(code) / name, content)

    def read_code(self, code: CodeReference) -> Sources:
        """The stored copy of a user's code, made known to this process but not run."""
        with suppress(InputError):
            if read_code(str(code), self._code_root(code)) == code:
                return sources_of(code)
        raise InputError(f"{self._code_root(code)} no longer holds {code} as it was trained")

    def _code_root(self, code: CodeReference) -> Path:
        return self.path / code_folder(code)
