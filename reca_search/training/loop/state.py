"""A loop's checkpoint: the objects that it names, and the random number generators."""

import io
import pickle
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from reca_search.errors import InputError

Saved = dict[str, Any]


def _state_of(each: Any) -> Any:
    if isinstance(each, torch.Generator):
        return each.get_state()
    if isinstance(each, dict):
        return each
    if not hasattr(each, "state_dict"):
        raise InputError(
            f"run.resume cannot save a {type(each).__name__}; it takes what has a state_dict, "
            "a torch.Generator, and dicts of numbers and tensors"
        )
    return each.state_dict()


def collect(stateful: Sequence[Any]) -> Saved:
    kind, keys, *rest = np.random.get_state()
    return {
        "objects": [_state_of(each) for each in stateful],
        "python": random.getstate(),
        "numpy": (kind, np.asarray(keys).tolist(), *rest),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
    }


def restore(stateful: Sequence[Any], saved: Saved) -> None:
    for each, stored in zip(stateful, saved["objects"], strict=True):
        if isinstance(each, torch.Generator):
            each.set_state(stored)
        elif isinstance(each, dict):
            each.update(stored)
        else:
            each.load_state_dict(stored)
    random.setstate(saved["python"])
    np.random.set_state(saved["numpy"])
    torch.set_rng_state(saved["torch"])
    if saved["cuda"] is not None and torch.cuda.is_available():
        torch.cuda.set_rng_state(saved["cuda"])


def to_bytes(saved: Saved) -> bytes:
    torch.save(saved, file := io.BytesIO())
    return file.getvalue()


def from_bytes(checkpoint: bytes) -> Saved:
    """Only tensors and plain values are loaded, so a checkpoint runs no code."""
    try:
        saved: Saved = torch.load(io.BytesIO(checkpoint), "cpu", weights_only=True)
    except (RuntimeError, OSError, ValueError, EOFError, pickle.UnpicklingError) as error:
        cause = "it is cut off, or holds more than tensors and plain values"
        raise InputError(f"the checkpoint cannot be read: {cause}") from error
    return saved
