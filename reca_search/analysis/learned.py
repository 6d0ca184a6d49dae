"""What the activations of each contender's best network learned."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from safetensors import SafetensorError

from reca_search.analysis.kept_runs import KeptRun
from reca_search.errors import InputError
from reca_search.training import learned
from reca_search.training.learned import QUANTILES, LearnedParameter, LearnedSite

MEDIAN = QUANTILES.index(0.5)
STATISTICS = ["count", "initial", "mean", "min", "q10", "median", "q90", "max", "at_bound"]
SYMBOLS = {"alpha": "α", "beta": "β", "delta": "δ"}


def symbol(parameter: str) -> str:
    """A learned parameter as the paper writes it."""
    return SYMBOLS.get(parameter, parameter)


@dataclass(frozen=True)
class Learned:
    """The activation sites of one trained network, from input to output."""

    source: str
    sites: list[LearnedSite]

    @property
    def names(self) -> list[str]:
        """The trainable parameters that any site has."""
        return list(dict.fromkeys(name for site in self.sites for name in site.parameters))

    def by_layer(self, name: str) -> dict[int, LearnedParameter]:
        """A parameter at each site that has it. Layers count from 1."""
        return {
            layer: site.parameters[name]
            for layer, site in enumerate(self.sites, 1)
            if name in site.parameters
        }


def read_learned(runs: Iterable[KeptRun]) -> dict[str, Learned]:
    """For each contender, the first of its `runs` that has them."""
    found: dict[str, Learned] = {}
    for run in runs:
        try:
            if run.contender not in found:
                found[run.contender] = Learned(run.source, learned.read(run.folder.learned))
        except FileNotFoundError:
            continue  # a running study removes the file as soon as a better trial ends
        except SafetensorError as error:
            raise InputError(f"{run.folder.learned} is damaged: {error}") from None
    return found


def _statistics(parameters: Sequence[LearnedParameter]) -> list[float]:
    values = np.concatenate([each.values.ravel() for each in parameters]).astype(float)
    bound = parameters[0].bound
    return [
        values.size,
        float(np.median([each.path[0, MEDIAN] for each in parameters])),
        values.mean(),
        *np.quantile(values, [0, *QUANTILES, 1]),
        # The values are stored in float32, in which the bound may round upwards.
        np.nan if bound is None else (values <= max(bound, float(np.float32(bound)))).mean(),
    ]


def learned_table(networks: Mapping[str, Learned], by_layer: bool) -> pd.DataFrame:
    """The distribution of each parameter, in each layer or over the whole network."""
    rows: list[tuple[object, ...]] = []
    for contender, network in networks.items():
        for name in network.names:
            layers = network.by_layer(name)
            if by_layer:
                rows += [
                    (contender, name, layer, network.sites[layer - 1].name, *_statistics([each]))
                    for layer, each in layers.items()
                ]
            else:
                rows.append((contender, name, *_statistics(list(layers.values()))))
    place = ["layer", "site"] if by_layer else []
    return pd.DataFrame(rows, columns=["contender", "parameter", *place, *STATISTICS])
