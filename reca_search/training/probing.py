"""Reads off a network what its activations have learned."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from reca_search.activations.parametric import ParametricActivation
from reca_search.training.learned import QUANTILES, Array, LearnedParameter, LearnedSite
from reca_search.training.step import Step, seeded
from reca_search.user_code.process_state import preserved_process_state

EXAMPLES = 32
POINTS = 65
# Enough of a site's inputs for a histogram, and enough of its neurons for three quantiles.
_INPUTS, _NEURONS = 2**14, 2**10

Seen = tuple[torch.Size, Tensor]  # the shape of a site's samples, and some of its inputs


def _trained(module: nn.Module) -> dict[str, Tensor]:
    return {name: p.detach() for name, p in module.named_parameters() if p.requires_grad}


def _array(tensor: Tensor) -> Array:
    return tensor.float().cpu().numpy().copy()


def _some(values: Tensor, count: int) -> Tensor:
    """At most `count` entries of the last axis, drawn at random so that no stride aliases."""
    if values.shape[-1] <= count:
        return values.clone()
    return values[..., torch.randint(values.shape[-1], (count,), generator=torch.Generator())]


def spreads(activations: Iterable[nn.Module]) -> Array:
    """The quantiles of each trained activation parameter: an array (parameters, QUANTILES)."""
    values = [_array(p) for module in activations for p in _trained(module).values()]
    quantiles = [np.quantile(each, QUANTILES) for each in values]
    return np.array(quantiles, np.float32).reshape(-1, len(QUANTILES))


def sample_of(inputs: Tensor) -> Seen:
    return inputs.shape[1:], _some(inputs.detach().flatten(), _INPUTS)


def inputs_of(step: Step, batch: Tensor) -> dict[str, Seen]:
    """What each activation gets from a batch."""
    seen: dict[str, Seen] = {}

    def record(name: str, _: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        seen[name] = sample_of(arguments[0])

    with seeded(0, step.device), ExitStack() as hooks:
        for name, module in step.activations.items():
            hooks.enter_context(module.register_forward_pre_hook(partial(record, name)))
        step.predict(batch)
    return seen


@torch.no_grad()
@preserved_process_state()
def learned_sites(
    activations: Mapping[str, nn.Module], seen: Mapping[str, Seen], paths: Array
) -> list[LearnedSite]:
    """Each activation over the inputs that it was seen to get. `paths` holds `spreads` by epoch."""
    sites, columns = [], iter(paths.transpose(1, 0, 2))
    for name, module in activations.items():
        bounds = module.bounds if isinstance(module, ParametricActivation) else {}
        parameters = {
            key: LearnedParameter(_values(value), next(columns), bounds.get(key))
            for key, value in _trained(module).items()
        }
        if name in seen:  # a user's model may have a branch that only training takes
            sites.append(LearnedSite(name, parameters, *_function(module, *seen[name])))
    return sites


def _values(parameter: Tensor) -> Array:
    """A parameter that is shaped (C, 1, 1) to broadcast is one per channel."""
    per_channel = parameter.dim() > 1 and parameter.numel() == len(parameter)
    return _array(parameter.flatten() if per_channel else parameter)


def _function(module: nn.Module, shape: torch.Size, sample: Tensor) -> tuple[Array, Array, Array]:
    """Evenly spaced inputs, the share of `sample` nearest to each, and the outputs' quantiles."""
    real = np.nan_to_num(_array(sample), posinf=0, neginf=0)
    low, high = np.quantile(real, [0.001, 0.999])
    if low == high:
        low, high = low - 1, high + 1
    inputs = np.linspace(low, high, POINTS, dtype=np.float32)
    nearest = np.rint((real.clip(low, high) - low) / (high - low) * (POINTS - 1)).astype(int)
    share = np.bincount(nearest, minlength=POINTS) / len(real)
    x = torch.from_numpy(inputs).to(sample.device).view(-1, *[1] * len(shape)).repeat(1, *shape)
    y = module(x)
    if (expansion := getattr(module, "expansion", 1)) > 1:
        y = y.movedim(getattr(module, "channel_dim", 1), -1)[..., ::expansion]
    outputs = np.quantile(_array(_some(y.reshape(POINTS, -1), _NEURONS)), QUANTILES, axis=1).T
    return inputs, share.astype(np.float32), outputs.astype(np.float32)
