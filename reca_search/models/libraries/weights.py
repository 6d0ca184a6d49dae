"""Where a pretrained network gets its weights: from its library, or from a study's own copy."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import safetensors.torch
import torch

from reca_search.models.libraries.network import Weights
from reca_search.models.libraries.registry import find_network
from reca_search.user_code.process_state import preserved_process_state
from reca_search.user_code.reference import CodeReference
from reca_search.user_code.tracebacks import reported_as

_files: ContextVar[Mapping[CodeReference, Path | None]] = ContextVar("weight files")


def fetch_weights(reference: CodeReference) -> Weights:
    """The published weights, which the library downloads unless its cache has them."""
    with reported_as(f"cannot get the weights of {reference}"), preserved_process_state():
        state = find_network(reference).download().state_dict()
    # Copies, since safetensors refuses tensors that share their memory.
    return {k: v.clone(memory_format=torch.contiguous_format) for k, v in state.items()}


def weights_digest(weights: Weights) -> str:
    """Equal only for the same values under the same names, whatever file they came from."""
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(name.encode() + tensor.numpy().tobytes())
    return digest.hexdigest()[:16]


@contextmanager
def weights_from(files: Mapping[CodeReference, Path | None]) -> Iterator[None]:
    """Within the block nothing is downloaded. A network whose file is None stays random."""
    token = _files.set(files)
    try:
        yield
    finally:
        _files.reset(token)


def pretrained_weights(reference: CodeReference) -> Weights | None:
    """Those with which the network is to be built now. One that is only measured needs none."""
    if torch.get_default_device().type == "meta":
        return None
    if (files := _files.get(None)) is None:
        return fetch_weights(reference)
    return safetensors.torch.load_file(file) if (file := files[reference]) else None
