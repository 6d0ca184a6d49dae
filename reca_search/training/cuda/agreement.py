"""Whether another way to take a step gives the eager step's results, to within rounding.

No fixed limit can say. In bfloat16, rounding alone may turn a deep network's first gradients by
a right angle, while a shallow one's hardly move. So the limits are measured: the eager step is
repeated from weights that are off by one rounding error.
"""

import math
import pickle
import random
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from reca_search.activations.parametric import recomputing
from reca_search.tasks.task import Batch
from reca_search.training.step import Step, seeded

_REPEATS = 3
_MARGIN = 3  # times the most that a repeat was off
_LEAST_LIMIT = 0.05  # of a result's length
# Past this loss, rounding decides the gradients, and a comparison shows nothing.
_COMPARABLE_LOSS = 100.0
_LARGE = 256  # values in a tensor
_LEARNING_RATE = 0.01
_LOSS_SCALE = 64.0  # far from an overflow, at which float16 would skip the step


@dataclass(frozen=True)
class _Outcome:
    results: dict[str, Tensor]  # the loss, the outputs, and the change to each part of the state
    draws_on_the_host: bool


def _host_randomness(device: torch.device) -> bytes:
    torchs = torch.get_rng_state().numpy() if device.type != "cpu" else None
    return pickle.dumps((random.getstate(), np.random.get_state(), torchs))


def _parts(step: Step) -> dict[str, str]:
    """For each tensor of the state, the name of the result that its change is part of.

    A large tensor is compared alone, so that the last layers, which rounding hardly moves, keep
    their tight limits. A few values give no fair limit, so small tensors go together by kind. The
    optimizers' slots count too, since Adam's update hides the size of a gradient.
    """
    own, parts = set(step.groups[1]), {}
    for key, tensor in step.state().items():
        slot, _, name = key.partition("/")
        if name not in step.trained:
            parts[key] = "buffers" if name else key
            continue
        kind = "the activations" if step.trained[name] in own else "the small weights"
        owner = name if tensor.numel() >= _LARGE else kind
        parts[key] = f"{'update' if slot == 'model' else slot} of {owner}"
    return parts


class Agreement:
    """The eager step's results on one batch from `start`. Any use overwrites the step's state."""

    def __init__(self, step: Step, start: Mapping[str, Tensor], batch: Batch) -> None:
        self._step, self._batch, self._start = step, batch, dict(start)
        self._parts = _parts(step)
        if "loss_scale" in start:
            self._start["loss_scale"] = torch.full_like(start["loss_scale"], _LOSS_SCALE)
        with recomputing():
            eager = self._try(step, step.predict, self._start)
            self._eager, self.draws_on_the_host = eager.results, eager.draws_on_the_host
            repeats = [
                self._errors(self._try(step, step.predict, self._rounded(seed)))
                for seed in range(_REPEATS)
            ]
        self._limits = {}
        for name, result in self._eager.items():
            noise = np.max([each[name][0] for each in repeats])
            # Rounding turns a long vector far more than it stretches it.
            margins = np.array([_MARGIN, 1 if result.numel() >= _LARGE else _MARGIN])
            self._limits[name] = margins * noise + _LEAST_LIMIT * float(result.norm())

    @property
    def can_tell(self) -> bool:
        """False while the network is too wild for a comparison, as a deep one may be at first."""
        skipped = float(self._eager.get("loss_scale", 0)) < 0
        finite = all(math.isfinite(limit.sum()) for limit in self._limits.values())
        return float(self._eager["loss"]) < _COMPARABLE_LOSS and finite and not skipped

    def differences(
        self, train: Callable[[Tensor, Tensor, float], Tensor], predict: Callable[[Tensor], Tensor]
    ) -> list[str]:
        """The results in which this way is further off than rounding explains."""
        errors = self._errors(self._try(train, predict, self._start))
        return [name for name, limit in self._limits.items() if not (errors[name] <= limit).all()]

    def _errors(self, outcome: _Outcome) -> dict[str, list[float]]:
        """Each result's distance from the eager one, and the difference in their lengths."""
        return {
            name: [float((found - eager).norm()), abs(float(found.norm() - eager.norm()))]
            for name, eager in self._eager.items()
            for found in [outcome.results[name]]
        }

    def _rounded(self, seed: int) -> dict[str, Tensor]:
        state, error = dict(self._start), torch.finfo(self._step.dtype).eps
        with seeded(seed, self._step.device):
            for name, _ in self._step.model.named_parameters():
                if (weight := state[f"model/{name}"]).is_floating_point():
                    offset = error * (torch.rand_like(weight) - 0.5)
                    state[f"model/{name}"] = weight + weight * offset
        return state

    def _try(
        self,
        train: Callable[[Tensor, Tensor, float], Tensor],
        predict: Callable[[Tensor], Tensor],
        start: Mapping[str, Tensor],
    ) -> _Outcome:
        step = self._step
        step.load(start)
        with seeded(0, step.device):
            randomness = _host_randomness(step.device)
            outputs = predict(self._batch[0]).clone()
            loss = train(*self._batch, _LEARNING_RATE).clone()
            draws = _host_randomness(step.device) != randomness
        changes = defaultdict(list)
        for key, tensor in step.state().items():
            changes[self._parts[key]].append((tensor.float() - start[key].float()).flatten())
        joined = {part: torch.cat(each) for part, each in changes.items()}
        # A buffer may hold an infinity, as an attention mask does.
        if "buffers" in joined:
            joined["buffers"].nan_to_num_()
        return _Outcome({"loss": loss, "outputs": outputs, **joined}, draws)
