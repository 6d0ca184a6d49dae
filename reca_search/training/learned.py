"""What a trained network's activations learned, as plain arrays that need no torch to read."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

Array = NDArray[np.float32]

# The spread over a site's channels or neurons, in `path` and `outputs`.
QUANTILES = (0.1, 0.5, 0.9)


@dataclass(frozen=True)
class LearnedParameter:
    """One of a site's trainable parameters, such as ReCA's beta."""

    values: Array  # () per layer, (C,) per channel, (C, H, W) per neuron
    path: Array  # (epochs + 1, QUANTILES), from the initial value on
    bound: float | None  # the least value that it may take


@dataclass(frozen=True)
class LearnedSite:
    """One activation in the network, with its function sampled over the inputs it really gets."""

    name: str
    parameters: Mapping[str, LearnedParameter]
    inputs: Array  # (points,), evenly spaced
    share: Array  # (points,), the share of real inputs nearest to each
    outputs: Array  # (points, QUANTILES); a widening activation's first output


def to_bytes(sites: list[LearnedSite]) -> bytes:
    """The sites as a safetensors file."""
    arrays = {}
    for index, site in enumerate(sites):
        for field in ("inputs", "share", "outputs"):
            arrays[f"{index}/{field}"] = getattr(site, field)
        for name, parameter in site.parameters.items():
            arrays[f"{index}/values/{name}"] = parameter.values
            arrays[f"{index}/path/{name}"] = parameter.path
    bounds = [(s.name, {name: p.bound for name, p in s.parameters.items()}) for s in sites]
    return safetensors.numpy.save(
        {key: np.array(array, order="C") for key, array in arrays.items()},
        metadata={"sites": json.dumps(bounds)},
    )


def read(path: Path) -> list[LearnedSite]:
    """The sites in a file that holds `to_bytes`."""
    with safetensors.safe_open(path, "numpy") as file:
        get = file.get_tensor
        return [
            LearnedSite(
                site,
                {
                    name: LearnedParameter(get(f"{i}/values/{name}"), get(f"{i}/path/{name}"), low)
                    for name, low in bounds.items()
                },
                get(f"{i}/inputs"),
                get(f"{i}/share"),
                get(f"{i}/outputs"),
            )
            for i, (site, bounds) in enumerate(json.loads(file.metadata()["sites"]))
        ]
