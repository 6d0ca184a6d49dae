"""One optimizer step, and one prediction, in eager torch."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor

from reca_search.activations.factory import activations_in
from reca_search.models.outputs import main_output
from reca_search.training.allocator import keep_freed_memory
from reca_search.training.loss_scale import LossScale
from reca_search.training.network import Network
from reca_search.training.recipes import ADAMS, Optimizer, Precision, auto_precision
from reca_search.training.records import RunConfig, StepKind
from reca_search.user_code.process_state import seeded_process_state

MOMENTUM = 0.9
ADAMW_BETAS = (0.9, 0.99)


class Step:
    """A network with its optimizer.

    The learning rate is a tensor, and the optimizer's state exists from the start, so that a CUDA
    graph of the step follows the schedule and works on a restored `state`.
    """

    kind: StepKind = "eager"

    def __init__(self, network: Network, config: RunConfig, device: torch.device) -> None:
        keep_freed_memory()
        recipe = config.recipe
        self.device = device
        self.model = network.model.to(device)
        self.memory_format, self._loss = network.memory_format, network.task.loss
        self.dtype: torch.dtype = getattr(torch, resolve_precision(recipe.precision, device.type))
        self.activations = activations_in(self.model, config.activation.family)
        own = {p for module in self.activations.values() for p in module.parameters()}
        self.trained = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        self.groups: list[list[Tensor]] = [
            [p for p in self.trained.values() if (p in own) == in_activation]
            for in_activation in (False, True)
        ]
        # The gradient of the paper's penalty, l2 · Σθ², is a weight decay of 2 · l2.
        decays = [recipe.weight_decay * (recipe.optimizer != "adamw"), 2 * config.activation.l2]
        self._decays = torch.tensor(decays, dtype=torch.float32, device=device)
        self._penalised = [
            group if decay else [] for group, decay in zip(self.groups, decays, strict=True)
        ]
        self._clip, self._smoothing = recipe.gradient_clip, recipe.label_smoothing
        # AdamW shrinks the weights itself, and spares biases and norms.
        shrunk = {p: recipe.weight_decay for p in self.groups[0] if p.dim() > 1}
        self.learning_rate = torch.tensor(recipe.learning_rate, dtype=torch.float32, device=device)
        own_rate = config.activation.learning_rate if self.groups[1] else None
        # The activations' own rate follows the weights' schedule, as a multiple of their rate.
        self._own_factor = torch.tensor((own_rate or 0) / recipe.learning_rate, device=device)
        self._own_rate = self._own_factor * self.learning_rate
        shared = self.groups[0] if own_rate else [*self.trained.values()]
        self._optimizers = [
            _optimizer(kind, parameters, rate, shrunk)
            for kind, parameters, rate in (
                (recipe.optimizer, shared, self.learning_rate),
                ("adam", self.groups[1] if own_rate else [], self._own_rate),
            )
            if parameters
        ]
        self._scale = LossScale(self._optimizers, device) if self.dtype == torch.float16 else None

    def _outputs(self, inputs: Tensor) -> Tensor:
        half = None if self.dtype == torch.float32 else self.dtype
        # Autocast's cache of cast weights cannot be captured in a CUDA graph.
        with torch.autocast(self.device.type, half, bool(half), cache_enabled=False):
            return main_output(self.model(inputs.to(memory_format=self.memory_format))).float()

    def __call__(self, inputs: Tensor, targets: Tensor, learning_rate: float) -> Tensor:
        """Train on one batch, and return its loss without waiting for the device."""
        self.learning_rate.fill_(learning_rate)
        return self.update(inputs, targets)

    def update(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """The step at the present learning rate."""
        if not self.model.training:
            self.model.train()
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        with torch.enable_grad(), _cudnn_settings():
            outputs = self._outputs(inputs)
            loss = self._loss(outputs, targets)
            if self._smoothing:
                loss = loss.lerp(-outputs.log_softmax(-1).mean(), self._smoothing)
            if self._scale:
                loss = self._scale.backward(loss, [*self.trained.values()])
            else:
                loss.backward()
        with torch.no_grad():
            if self._clip:
                torch.nn.utils.clip_grad_norm_(self.trained.values(), self._clip)
            for group, decay in zip(self._penalised, self._decays, strict=True):
                if used := [p for p in group if p.grad is not None]:
                    gradients: list[Any] = [p.grad for p in used]
                    torch._foreach_add_(gradients, torch._foreach_mul(used, decay))
        torch.mul(self._own_factor, self.learning_rate, out=self._own_rate)
        for optimizer in self._optimizers:
            optimizer.step()
        return loss.detach()

    @torch.no_grad()
    def predict(self, inputs: Tensor) -> Tensor:
        """The outputs, in evaluation mode."""
        if self.model.training:
            self.model.eval()
        with _cudnn_settings():
            return self._outputs(inputs)

    def state(self) -> dict[str, Tensor]:
        """Every tensor that the next step depends on: the tensors themselves, not copies."""
        model = {**dict(self.model.named_parameters()), **dict(self.model.named_buffers())}
        state = {f"model/{name}": tensor.detach() for name, tensor in model.items()}
        slots = {p: each for opt in self._optimizers for p, each in opt.state.items()}
        for name, parameter in self.trained.items():
            state |= {f"{slot}/{name}": tensor for slot, tensor in slots[parameter].items()}
        if self._scale:
            state |= {"loss_scale": self._scale.scale, "good_steps": self._scale.good_steps}
        return {**state, "decays": self._decays}

    def load(self, state: Mapping[str, Tensor]) -> None:
        """Take the values of another `state`, in place."""
        for name, tensor in self.state().items():
            tensor.copy_(state[name])


def resolve_precision(precision: Precision, device: str) -> Precision:
    """The precision to train in on this process's device."""
    if precision != "auto":
        return precision
    return auto_precision(torch.cuda.get_device_capability() if device == "cuda" else None)


def _cudnn_settings() -> AbstractContextManager[None]:
    """cuDNN keeps the first algorithm that it finds for a shape, so every call must ask it to tune.

    Left to itself, it would also compute float32 as TF32, which has float16's ten bits.
    """
    return torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the block's random numbers, and afterwards undo what it did to the process."""
    with (
        seeded_process_state(seed),
        torch.random.fork_rng([device] if device.type == "cuda" else []),
    ):
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


def _optimizer(
    kind: Optimizer, parameters: list[Any], rate: Tensor, adamw_decays: Mapping[Any, float]
) -> torch.optim.Optimizer:
    optimizer: torch.optim.Optimizer
    if kind in ADAMS:
        options: Any = {"fused": True, "capturable": rate.is_cuda}
        if kind == "adamw":
            groups: dict[float, list[Tensor]] = {}
            for parameter in parameters:
                groups.setdefault(adamw_decays.get(parameter, 0.0), []).append(parameter)
            decayed = [{"params": each, "weight_decay": decay} for decay, each in groups.items()]
            optimizer = torch.optim.AdamW(decayed, rate, ADAMW_BETAS, **options)
        else:
            optimizer = torch.optim.Adam(parameters, rate, **options)
        slots = ["exp_avg", "exp_avg_sq"]
        for parameter in parameters:
            optimizer.state[parameter]["step"] = torch.zeros_like(rate)
    else:
        nesterov = kind == "nesterov"
        optimizer = torch.optim.SGD(parameters, rate, MOMENTUM, nesterov=nesterov, fused=True)
        slots = ["momentum_buffer"]
    for parameter in parameters:
        optimizer.state[parameter].update({slot: torch.zeros_like(parameter) for slot in slots})
    return optimizer
