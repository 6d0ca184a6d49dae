"""A run's network: built, tried on its task's inputs, and measured."""

from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from reca_search.activations.blend import set_blend
from reca_search.errors import InputError
from reca_search.models.build import count_parameters
from reca_search.models.fast_path.forward import use_fast_path
from reca_search.models.fast_path.state import preserved_model
from reca_search.models.outputs import main_output
from reca_search.tasks.task import Task
from reca_search.training.records import Cost, RunConfig
from reca_search.user_code.process_state import seeded_process_state
from reca_search.user_code.reference import CodeReference
from reca_search.user_code.tracebacks import describe_error

# The inputs that a network is tried on. With one, a mix-up of the batch axis would go unseen.
PROBE = 2


@dataclass(frozen=True)
class Network:
    """A model for a task, and the memory format in which it is given its inputs."""

    model: nn.Module
    task: Task
    memory_format: torch.memory_format
    cost: Cost


def build_network(config: RunConfig, task: Task) -> Network:
    """The network on torch's default device, or the reason why it cannot learn this task."""
    model = task.build_model(config.model, config.activation, config.seed).eval()
    set_blend(model, 0.5)  # until the first step, so that every check covers both activations
    inputs = task.blank_inputs(PROBE)
    # Seeded for lazy layers, which start here.
    with seeded_process_state(config.seed), torch.no_grad():
        try:
            with FlopCounterMode(display=False) as counter:
                outputs = main_output(model(inputs))
        except Exception as error:
            cause = f"{describe_error(error)}. {task.input_advice(error)}".rstrip(". ")
            raise InputError(
                f"it fails on {task.summary.examples} of shape {tuple(inputs.shape[1:])}: {cause}"
            ) from error
        task.check_outputs(outputs, PROBE)
        memory_format = _choose_memory_format(model, inputs, tried=bool(config.code))
    parameters = count_parameters(model)
    if parameters == 0:
        raise InputError("it has no trainable parameters")
    cost = Cost(parameters, count_parameters(model, True), counter.get_total_flops() // PROBE)
    if isinstance(config.model.name, CodeReference):
        use_fast_path(model)
    return Network(model, task, memory_format, cost)


def _choose_memory_format(
    model: nn.Module, inputs: torch.Tensor, tried: bool
) -> torch.memory_format:
    """Channels-last, which is faster, unless a `tried` model needs the other, as `x.view` can."""

    def convert(memory_format: torch.memory_format) -> torch.memory_format:
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.to(memory_format=memory_format)
        return memory_format

    if inputs.dim() != 4:
        return torch.contiguous_format
    if not tried:
        return convert(torch.channels_last)
    # Blank images would hide a mix-up of their pixels.
    images = torch.randn(inputs.shape).to(inputs.dtype)

    def outputs(memory_format: torch.memory_format, training: bool = False) -> torch.Tensor:
        given = images.clone(memory_format=convert(memory_format))
        with preserved_model(model):
            return main_output(model.train(training)(given)).clone()

    with suppress(Exception):  # one that is no fault of the layout comes again in training
        expected = outputs(torch.contiguous_format)
        if not outputs(torch.channels_last).dist(expected) > 1e-2 * expected.norm():
            outputs(torch.channels_last, training=True)  # which may take other branches
            return torch.channels_last
    return convert(torch.contiguous_format)
