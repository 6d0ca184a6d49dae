"""How large a trial is, found without training it or allocating its memory."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from reca_search.errors import InputError
from reca_search.models.sites import Site
from reca_search.tasks.task import Task
from reca_search.training.network import Network, build_network
from reca_search.training.recipes import ADAMS
from reca_search.training.records import Cost, RunConfig
from reca_search.user_code.process_state import preserved_process_state
from reca_search.user_code.tracebacks import describe_error

# The backward pass holds a few gradients of the largest tensor's size at once.
_TRANSIENT = 4


@dataclass(frozen=True)
class Footprint:
    """`bytes` estimates a float32 step's peak, without torch itself and the data."""

    cost: Cost
    bytes: int


def footprint(config: RunConfig, task: Task) -> Footprint:
    """The size of a trial. Raises InputError if it cannot be built or cannot take a step."""
    # Users' code may need real values, so it runs on the CPU, on a few inputs.
    with torch.device("cpu" if config.code else "meta"), preserved_process_state():
        network = build_network(config, task)
        try:
            fewer, more = (_saved_for_backward(network, task.blank_inputs(n)) for n in (2, 4))
        except Exception as error:
            raise InputError(f"it fails in training: {describe_error(error)}") from error
    seen = task.summary.train_size + (task.summary.validation_size if config.final else 0)
    batch = min(config.recipe.batch_size, seen)
    # Weights are saved too, and drop out of the difference.
    per_example = [(large - small) / 2 for small, large in zip(fewer, more, strict=False)]
    activations = (sum(per_example) + _TRANSIENT * max(per_example, default=0)) * batch
    # Weights, gradients, the penalty's gradient and the optimizer's slots.
    copies = 5 if config.recipe.optimizer in ADAMS else 4
    weights = copies * sum(parameter.nbytes for parameter in network.model.parameters())
    return Footprint(network.cost, math.ceil(activations + weights))


def _saved_for_backward(network: Network, inputs: Tensor) -> list[int]:
    """The size of each tensor that this batch leaves for the backward pass."""
    kept: dict[torch.UntypedStorage, int] = {}
    fusing = False

    def keep(tensor: Tensor) -> None:
        if not fusing:
            kept[tensor.untyped_storage()] = tensor.nbytes

    def enter(site: Any, arguments: tuple[Tensor, ...]) -> None:
        """A fused site saves only its input, unlike the plain definition that runs here."""
        nonlocal fusing
        keep(arguments[0])
        fusing = site.formula is not None

    def leave(*_: Any) -> None:
        nonlocal fusing
        fusing = False

    with ExitStack() as stack:
        for site in network.model.modules():
            if isinstance(site, Site):
                stack.enter_context(site.register_forward_pre_hook(enter))
                stack.enter_context(site.register_forward_hook(leave))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(keep, torch.as_tensor))
        network.model.train()(inputs.to(memory_format=network.memory_format))
    return [*kept.values()]
