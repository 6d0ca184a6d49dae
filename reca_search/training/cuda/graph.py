"""The GPU's step: replayed from CUDA graphs, once they have agreed with the eager step."""

import pickle
import random
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from reca_search.activations.parametric import recomputing
from reca_search.tasks.task import Batch
from reca_search.training.cuda.capture import captured, compiling
from reca_search.training.step import Step, seeded

# A shorter run is over before compiling has paid, so its graphs hold torch's own kernels.
STEPS_WORTH_COMPILING = 1000
# Past this loss, rounding decides the gradients, and a comparison shows nothing.
_COMPARABLE = 100.0
_CHECK_RATE = 0.01


class Replay:
    """A step that replays graphs for batches of one shape.

    An epoch's last batch runs eagerly. Like the check, it is rare, and so spares memory, not time.
    """

    def __init__(self, step: Step, batch: Batch, compiled: bool) -> None:
        self._step, self.compiled = step, compiled
        self._inputs, self._targets = batch[0].clone(), batch[1].clone()
        step.learning_rate.zero_()
        self._update, self._predict = (
            captured(compiling(step.model)(work) if compiled else work, step.device)
            for work in (
                partial(step.update, self._inputs, self._targets),
                partial(step.predict, self._inputs),
            )
        )

    def __call__(self, inputs: Tensor, targets: Tensor, learning_rate: float) -> Tensor:
        if inputs.shape != self._inputs.shape:
            with recomputing():
                return self._step(inputs, targets, learning_rate)
        self._step.learning_rate.fill_(learning_rate)
        self._inputs.copy_(inputs)
        self._targets.copy_(targets)
        return self._update()

    def predict(self, inputs: Tensor) -> Tensor:
        if inputs.shape != self._inputs.shape:
            return self._step.predict(inputs)
        self._inputs.copy_(inputs)
        return self._predict()


@dataclass(frozen=True)
class _Outcome:
    """What one batch did, from a given state."""

    loss: float
    results: list[Tensor]  # the outputs in evaluation, and the change to each group of parameters
    draws_on_the_host: bool

    def agrees_with(self, eager: "_Outcome") -> bool:
        # Wide limits: in bfloat16, fusing alone moves a deep network's first gradients by tenths.
        return abs(self.loss - eager.loss) <= 0.05 * (1 + eager.loss) and all(
            (found - expected).norm() <= 0.75 * expected.norm()
            for found, expected in zip(self.results, eager.results, strict=True)
        )


def _host_randomness(device: torch.device) -> bytes:
    torchs = torch.get_rng_state().numpy() if device.type != "cpu" else None
    return pickle.dumps((random.getstate(), np.random.get_state(), torchs))


def _tried(way: Step | Replay, step: Step, start: Mapping[str, Tensor], batch: Batch) -> _Outcome:
    step.load(start)
    # The activations' few parameters are compared apart, or the weights would drown them.
    groups = [group for group in step.groups if group]
    before = [_joined(group) for group in groups]
    with seeded(0, step.device):
        randomness = _host_randomness(step.device)
        outputs = way.predict(batch[0]).clone()
        loss = float(way(*batch, _CHECK_RATE))
        draws = _host_randomness(step.device) != randomness
    changes = [_joined(group) - old for group, old in zip(groups, before, strict=True)]
    return _Outcome(loss, [outputs, *changes], draws)


def _joined(parameters: list[Tensor]) -> Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in parameters])


def choose_step(step: Step, batch: Batch, steps: int) -> Step | Replay | None:
    """The fastest way to take that many steps on such batches, or None if it is too soon to say."""
    return replayed(step, batch, steps) if step.device.type == "cuda" else step


def replayed(step: Step, batch: Batch, steps: int) -> Step | Replay | None:
    """The best replay that agrees with `step`, or else `step`. Its state is left as it was."""
    start = {name: tensor.clone() for name, tensor in step.state().items()}
    try:
        with recomputing():
            eager = _tried(step, step, start, batch)
        if not eager.loss < _COMPARABLE:
            return None
        if eager.draws_on_the_host:
            _warn("CUDA graphs", "the model draws random numbers that a graph would repeat")
            return step
        for compiled in (True, False) if steps >= STEPS_WORTH_COMPILING else (False,):
            if replay := _checked(step, start, batch, compiled, eager):
                return replay
        return step
    finally:
        step.load(start)


def _checked(
    step: Step, start: Mapping[str, Tensor], batch: Batch, compiled: bool, eager: _Outcome
) -> Replay | None:
    try:
        with seeded(0, step.device):
            replay = Replay(step, batch, compiled)
        if _tried(replay, step, start, batch).agrees_with(eager):
            return replay
        reason = "it does not agree with the eager step"
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {str(error).strip()[:200]}"
    _warn("the compiled step" if compiled else "CUDA graphs", reason)
    return None


def _warn(lacking: str, reason: str) -> None:
    warnings.warn(f"training without {lacking}, which is slower: {reason}", stacklevel=1)
