"""A run's state and its weights as safetensors files."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from reca_search.errors import InputError
from reca_search.training.learned import Array
from reca_search.training.records import Epoch
from reca_search.training.step import Step


def serialize(tensors: Mapping[str, Tensor]) -> bytes:
    # Copies, since safetensors takes neither channels-last nor tied tensors.
    plain = torch.contiguous_format
    return safetensors.torch.save(
        {name: tensor.to("cpu", copy=True, memory_format=plain) for name, tensor in tensors.items()}
    )


def save(step: Step, epochs: Sequence[Epoch], paths: Sequence[Array]) -> bytes:
    """All that it takes to go on after the last whole epoch."""
    history = bytearray(json.dumps([asdict(epoch) for epoch in epochs]).encode())
    record = {
        "history": torch.frombuffer(history, dtype=torch.uint8),
        "paths": torch.from_numpy(np.stack(paths)),
    }
    return serialize({**step.state(), **record})


def restore(step: Step, checkpoint: bytes) -> tuple[list[Epoch], list[Array]]:
    """Put a checkpoint's state into `step`, and return its epochs and its parameters' paths."""
    try:
        saved = safetensors.torch.load(checkpoint)
        history, paths = json.loads(saved.pop("history").numpy().tobytes()), saved.pop("paths")
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"the checkpoint is cut off or damaged ({error})") from error
    if {k: v.shape for k, v in saved.items()} != {k: v.shape for k, v in step.state().items()}:
        raise InputError("the checkpoint is of another network or optimizer")
    step.load(saved)
    return [Epoch(**epoch) for epoch in history], list(paths.numpy())
