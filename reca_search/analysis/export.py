"""Writes a study's winner as one safetensors file."""

import json
from dataclasses import asdict
from pathlib import Path

import safetensors.numpy

from reca_search import files
from reca_search.analysis.networks import Network
from reca_search.analysis.results import Results
from reca_search.errors import InputError
from reca_search.settings import match, user_path

FILE_NAME = "model.safetensors"


def choose(results: Results, name: str | None = None) -> Network:
    """The named finalist or contender, or else the winner."""
    networks = results.networks
    if not networks:
        raise InputError(f"{results.folder.path} has nothing to export: no trial has finished")
    if name is not None:
        name = match(name, dict.fromkeys(each.name for each in networks), "finalist")
    network = next(each for each in networks if name in (None, each.name))
    if not network.run.weights.is_file():
        run = network.run.read()
        cause = "it diverged" if run and run.diverged else f"there is no {network.run.weights}"
        raise InputError(f"{network.name} ({network.source}) has no weights to export: {cause}")
    return network


def _copy_code(code: Path, beside: Path) -> None:
    copies = {
        beside / code.name / file.relative_to(code): file.read_bytes()
        for file in code.rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    for target, content in copies.items():
        if target.exists() and target.read_bytes() != content:
            raise InputError(f"the export would overwrite {target}; export to another folder")
    for target, content in copies.items():
        if not target.exists():
            files.write(target, content)


def export(results: Results, out: Path | None = None, name: str | None = None) -> Path:
    """Write a network with its settings, class names and normalisation, and return the file.

    `out` is the file, or an existing folder for it; the default is the study's folder. `name`
    picks a finalist or contender other than the winner.
    """
    network = choose(results, name)
    out = user_path(out or results.folder.path)
    if out.is_dir():
        out /= FILE_NAME
    config, data = network.config, results.manifest.data
    description = {
        "config": asdict(config),
        "classes": data.classes,
        "shape": data.shape,
        "mean": data.mean,
        "std": data.std,
        "test_top1": network.test_top1,
    }
    try:
        weights = safetensors.numpy.load_file(network.run.weights)
    except safetensors.SafetensorError as error:
        raise InputError(f"{network.run.weights} is damaged: {error}") from None
    if config.has_own_code:
        _copy_code(results.folder.code, out.parent)
    files.write(out, safetensors.numpy.save(weights, {"reca_search": json.dumps(description)}))
    return out
