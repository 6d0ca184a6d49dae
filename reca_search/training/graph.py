"""The GPU's step: compiled, captured in a CUDA graph, and kept for the next trial like it."""

import copy
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor

from reca_search.activations.parametric import ParametricActivation
from reca_search.data.batches import Batch
from reca_search.training.records import TrialConfig
from reca_search.training.step import Step, seeded

Train = Callable[[Tensor, Tensor, float], Tensor]
Outcome = tuple[float, list[Tensor]]  # a step's loss, and its change to each group of parameters

# Past this loss, rounding decides the gradients, and a comparison shows nothing.
_COMPARABLE = 100.0
_CHECK_RATE = 0.01

# The last structure's replay, or None if it failed. One is kept, as each holds a step's memory.
_kept: dict[Hashable, "Replay | None"] = {}


class Replay:
    """A copy of a step that replays one graph for every batch of one shape."""

    def __init__(self, step: Step, batch: Batch) -> None:
        self.step = copy.deepcopy(step)
        self._batch = (batch[0].clone(), batch[1].clone())
        # Dynamo gives up silently after a few recompilations of one function, so start it afresh.
        torch.compiler.reset()
        # Torch's own random numbers make dropout comparable with the eager step.
        loss_of = torch.compile(self.step.loss, dynamic=False, options={"fallback_random": True})
        self.step.learning_rate.zero_()
        self._run = _captured(lambda: self.step.update(loss_of, *self._batch), step.device)

    def __call__(self, images: Tensor, labels: Tensor, learning_rate: float) -> Tensor:
        if images.shape != self._batch[0].shape:  # an epoch's last batch
            return self.step(images, labels, learning_rate)
        self.step.learning_rate.fill_(learning_rate)
        self._batch[0].copy_(images)
        self._batch[1].copy_(labels)
        return self._run()


def _captured(update: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """`update` as a CUDA graph. Its loss is overwritten by the next replay."""
    if device.type != "cuda":
        return update
    with torch.cuda.device(device):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        # Compiling and tuning cannot be captured, so they happen in these first steps.
        with torch.cuda.stream(stream), torch.backends.cudnn.flags(True, benchmark=True):
            for _ in range(2):
                update()
            # A step that waits for the GPU must fail here: a failed capture is hard to undo.
            mode = torch.cuda.get_sync_debug_mode()
            torch.cuda.set_sync_debug_mode("error")
            try:
                update()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                loss = update()
        torch.cuda.current_stream().wait_stream(stream)

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay


@contextmanager
def fastest(step: Step, config: TrialConfig, batch: Batch) -> Iterator[Train]:
    """The fastest way to train `step` on such batches. It is up to date after the block."""
    with (
        replayed(step, config, batch) if step.device.type == "cuda" else nullcontext(step) as train
    ):
        yield train


@contextmanager
def replayed(step: Step, config: TrialConfig, batch: Batch) -> Iterator[Train]:
    """Lend the step's state to the replay of its structure, or train eagerly if there is none."""
    structure = _structure(step, config, batch)
    if structure not in _kept:
        _kept.clear()
        reference = copy.deepcopy(step)
        expected = _trial_step(reference, reference, step, batch)
        del reference
        if expected[0] < _COMPARABLE:
            _kept[structure] = _checked_replay(step, batch, expected)
    replay = _kept.get(structure)
    if replay is None:
        yield step
        return
    replay.step.load(step.state())
    try:
        yield replay
    finally:
        step.load(replay.step.state())


def _structure(step: Step, config: TrialConfig, batch: Batch) -> Hashable:
    """All that a graph bakes in. The other searched numbers only fill the step's tensors."""
    in_tensors = {"l2"}
    for module in step.activations.values():
        if isinstance(module, ParametricActivation):
            in_tensors.update(module.initial)
    settings = {k: v for k, v in config.activation.settings.items() if k not in in_tensors}
    return (
        repr((config.model, config.activation.family, settings, config.recipe.optimizer)),
        (step.device, step.bfloat16, batch[0].shape),
        tuple((name, tensor.shape) for name, tensor in step.state().items()),
    )


def _trial_step(train: Train, twin: Step, step: Step, batch: Batch) -> Outcome:
    """What happens when `train` takes `twin` one step from `step`."""
    twin.load(step.state())
    with seeded(0, step.device):
        loss = float(train(*batch, _CHECK_RATE))
    # The activations' few parameters are compared apart, or the weights would drown them.
    groups = [
        zip(*each, strict=True) for each in zip(twin.groups, step.groups, strict=True) if each[0]
    ]
    return loss, [torch.cat([(new - old).detach().flatten() for new, old in g]) for g in groups]


def _checked_replay(step: Step, batch: Batch, expected: Outcome) -> Replay | None:
    try:
        with seeded(0, step.device):
            replay = Replay(step, batch)
        loss, changes = _trial_step(replay, replay.step, step, batch)
        # Wide limits: in bfloat16, fusing alone moves a deep network's first gradients by tenths.
        if abs(loss - expected[0]) <= 0.05 * (1 + expected[0]) and all(
            (found - eager).norm() <= 0.75 * eager.norm()
            for found, eager in zip(changes, expected[1], strict=True)
        ):
            return replay
        reason = "it does not agree with the eager step"
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {str(error).strip()[:200]}"
    warnings.warn(f"training without the compiled step, which is slower: {reason}", stacklevel=1)
    return None
