"""The GPU's step: replayed from CUDA graphs, once they have agreed with the eager step."""

import warnings
from functools import partial

from torch import Tensor

from reca_search.activations.parametric import recomputing
from reca_search.tasks.task import Batch
from reca_search.training.cuda.agreement import Agreement
from reca_search.training.cuda.capture import captured, compiling
from reca_search.training.cuda.errors import is_gpu_fault, is_out_of_memory
from reca_search.training.records import STEPS_WORTH_COMPILING, StepKind
from reca_search.training.step import Step, seeded


class Replay:
    """A step that replays graphs for batches of one shape.

    An epoch's last batch runs eagerly. Like the check, it is rare, and so spares memory, not time.
    """

    def __init__(self, step: Step, batch: Batch, compiled: bool) -> None:
        self._step = step
        self.kind: StepKind = "compiled graph" if compiled else "graph"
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


def choose_step(step: Step, batch: Batch, steps: int) -> Step | Replay | None:
    """The fastest way to take that many steps on such batches, or None if it is too soon to say."""
    return replayed(step, batch, steps) if step.device.type == "cuda" else step


def replayed(step: Step, batch: Batch, steps: int) -> Step | Replay | None:
    """The best replay that agrees with `step`, or else `step`. Its state is left as it was."""
    start = {name: tensor.clone() for name, tensor in step.state().items()}
    try:
        eager = Agreement(step, start, batch)
        if eager.draws_on_the_host:
            _warn("CUDA graphs", "the model draws random numbers that a graph would repeat")
            return step
        if not eager.can_tell:
            return None
        for compiled in (True, False) if steps >= STEPS_WORTH_COMPILING else (False,):
            if replay := _checked(step, batch, compiled, eager):
                return replay
        return step
    finally:
        step.load(start)


def _checked(step: Step, batch: Batch, compiled: bool, eager: Agreement) -> Replay | None:
    try:
        with seeded(0, step.device):
            replay = Replay(step, batch, compiled)
        if not (differences := eager.differences(replay, replay.predict)):
            return replay
        reason = f"it does not agree with the eager step in the {differences[-1]}"
    except Exception as error:
        if is_out_of_memory(error) or is_gpu_fault(error):
            raise
        reason = f"{type(error).__name__}: {str(error).strip()[:200]}"
    _warn("the compiled step" if compiled else "CUDA graphs", reason)
    return None


def _warn(lacking: str, reason: str) -> None:
    warnings.warn(f"training without {lacking}, which is slower: {reason}", stacklevel=1)
