"""Writes a study's winner as one file that stands alone."""

import json
import os
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.numpy

from reca_search import files
from reca_search.analysis.kept_runs import KeptRun
from reca_search.analysis.study_analysis import StudyAnalysis
from reca_search.errors import InputError
from reca_search.settings import match, user_path
from reca_search.tasks.registry import TASKS
from reca_search.tasks.task import EXPORT_KEY
from reca_search.user_code.live import is_stand_in

FILE_NAME = "model.safetensors"


def choose(results: StudyAnalysis, name: str | None = None) -> KeptRun:
    """The named finalist or contender, or else the winner."""
    if results.manifest.data.trains_itself:
        raise InputError(
            "a study of your own loop keeps no weights; train the winner with the loop"
        )
    runs = results.kept_runs
    if not runs:
        raise InputError(f"{results.folder.path} has nothing to export: no trial has finished")
    if name is not None:
        name = match(name, dict.fromkeys(each.name for each in runs), "finalist")
    run = next(each for each in runs if name in (None, each.name))
    if not run.folder.weights.is_file():
        cause = "it diverged" if run.record.diverged else f"there is no {run.folder.weights}"
        raise InputError(f"{run.name} ({run.source}) has no weights to export: {cause}")
    return run


def _is_an_export(path: Path) -> bool:
    if path.suffix.lower() == ".onnx":
        # ONNX keeps each entry of its metadata as a key and a value, in fields 1 and 2.
        return b"\x0a%c%s\x12" % (len(EXPORT_KEY), EXPORT_KEY.encode()) in path.read_bytes()
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return EXPORT_KEY in (file.metadata() or {})
    except safetensors.SafetensorError:
        return False


def _target(out: str | Path) -> Path:
    path = user_path(out)
    if path.is_dir() or str(out).endswith(("/", os.sep)) or not path.suffix:
        if path.is_file():
            raise InputError(f"{path} is a file; give a folder, or a .safetensors or .onnx file")
        path /= FILE_NAME
    if path.suffix.lower() not in (".safetensors", ".onnx"):
        raise InputError(
            f"{out}: the suffix chooses the format, and is .safetensors or .onnx. "
            "End a folder's name with a slash"
        )
    if path.exists() and not (path.is_file() and _is_an_export(path)):
        raise InputError(f"{path} exists and is not an earlier export; give another name")
    return path


def _safetensors(results: StudyAnalysis, run: KeptRun) -> bytes:
    config, manifest = run.record.config, results.manifest
    description: dict[str, Any] = {
        "format": manifest.format,
        "config": asdict(config),
        **manifest.data.details,
        f"test_{manifest.metric.name}": run.record.value if config.final else None,
        # As Latin-1, any bytes are text.
        "code": {
            code.digest: {
                name: content.decode("latin-1")
                for name, content in results.folder.read_code(code).files.items()
            }
            for code in config.code
        },
    }
    for code in config.code:
        if is_stand_in(description["code"][code.digest].values()):
            raise InputError(f"an export holds its code, and {code.name} was in no file")
    try:
        weights = safetensors.numpy.load_file(run.folder.weights)
    except safetensors.SafetensorError as error:
        raise InputError(f"{run.folder.weights} is damaged: {error}") from None
    return safetensors.numpy.save(weights, {EXPORT_KEY: json.dumps(description)})


def export(results: StudyAnalysis, out: str | Path | None = None, name: str | None = None) -> Path:
    """Write a network with its settings, its code and its preprocessing, and return the file.

    `out` is the file or a folder for it; the default is the study's folder. `name` picks a
    finalist or contender other than the winner.
    """
    path = _target(out or results.folder.path)
    content = _safetensors(results, choose(results, name))
    if path.suffix.lower() == ".onnx":
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, FILE_NAME).write_bytes(content)
            content = TASKS[results.manifest.task].load().to_onnx(Path(scratch, FILE_NAME))
    files.write(path, content)
    return path
