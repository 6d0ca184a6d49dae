"""Reads the file that `export` wrote, whatever its task."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import nn

from reca_search.activations.registry import ActivationConfig
from reca_search.errors import InputError
from reca_search.models.registry import ModelConfig
from reca_search.models.swap.options import SwapOptions
from reca_search.tasks.task import EXPORT_KEY
from reca_search.user_code.reference import CodeReference, is_reference
from reca_search.user_code.sources import Sources, provide, read_code


@contextmanager
def reading_export(path: Path) -> Iterator[dict[str, Any]]:
    """The export's description. If the block misses something in it, the file is not ours."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            yield json.loads((file.metadata() or {})[EXPORT_KEY])
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error}") from error
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a model that `export` wrote ({error!r})") from error


@dataclass(frozen=True)
class Export:
    """What it takes to build an exported network again. Any code of the user's is ready to run."""

    path: Path
    about: dict[str, Any]
    model: ModelConfig
    activation: ActivationConfig
    seed: int

    def load_weights(self, network: nn.Module) -> None:
        try:
            network.load_state_dict(safetensors.torch.load_file(self.path))
        except RuntimeError as error:
            message = f"the weights in {self.path} do not fit its network: {error}"
            raise InputError(message) from error


def read_export(path: Path, trust_code: bool) -> Export:
    def code(stored: Any) -> Any:
        """A built-in's or a library's network as it is named, or the user's code, ready to run."""
        if isinstance(stored, str) and not is_reference(stored):
            return stored
        reference = stored if isinstance(stored, str) else CodeReference(**stored)
        if isinstance(reference, CodeReference) and reference.in_library:
            return read_code(str(reference))
        if not trust_code:
            raise InputError(
                f"{path} runs the code of {reference}; if you trust it, pass trust_code=True"
            )
        if isinstance(reference, str):  # format 1 keeps it beside the file
            return str(path.parent / reference)
        held = about["code"][reference.digest].items()
        provide(reference, Sources({name: text.encode("latin-1") for name, text in held}, None))
        return reference

    with reading_export(path) as about:
        model, activation = (about["config"][part] for part in ("model", "activation"))
        swap: Any = {
            k: tuple(v) if isinstance(v, list) else v for k, v in model.get("swap", {}).items()
        }
        swap["format_1_rules"] = about.get("format", 1) == 1
        return Export(
            path,
            {key: value for key, value in about.items() if key != "code"},
            ModelConfig(code(model["name"]), model["settings"], SwapOptions(**swap)),
            ActivationConfig(code(activation["family"]), activation["settings"]),
            about["config"]["seed"],
        )
