"""A trial's network: built, tried on its data's shape, and measured."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from reca_search import plugins
from reca_search.errors import InputError
from reca_search.models.build import build_model, count_parameters
from reca_search.models.own import SIZE_HINT
from reca_search.tasks.images.data.records import Dataset
from reca_search.training.records import Cost, RunConfig
from reca_search.user_code.tracebacks import describe_error

# The images that a network is tried on. With one, a mix-up of the batch axis would go unseen.
PROBE = 2


@dataclass(frozen=True)
class Network:
    """A model, and the memory format in which it is given its images."""

    model: nn.Module
    memory_format: torch.memory_format
    cost: Cost


def build_network(config: RunConfig, dataset: Dataset) -> Network:
    """The network on torch's default device, or the reason why it cannot classify this data."""
    classes = len(dataset.classes)
    model = build_model(config.model, classes, dataset.shape, config.activation, seed=config.seed)
    model.eval()
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(config.seed)  # for lazy layers, which start here
        try:
            with FlopCounterMode(display=False) as counter:
                logits = model(torch.zeros(PROBE, *dataset.shape))
        except Exception as error:
            raise InputError(
                f"{config.model.name} with {config.activation.family} cannot take images of shape "
                f"{dataset.shape}: {describe_error(error)}. {SIZE_HINT}"
            ) from error
        given = tuple(logits.shape) if isinstance(logits, torch.Tensor) else type(logits).__name__
        if given != (PROBE, classes):
            raise InputError(
                f"{config.model.name} gives {given} for {PROBE} images; "
                f"expected a tensor of shape {(PROBE, classes)}, with one score per class. "
                "A factory is told their number if it takes `classes`"
            )
        own = plugins.is_reference(config.model.name)
        if own and logits.min() >= 0 and (logits.sum(1) - 1).abs().max() < 1e-5:
            raise InputError(
                f"{config.model.name} gives probabilities; leave out its last softmax, "
                "which the loss applies"
            )
        memory_format = _set_memory_format(model, dataset.shape if own else None)
    parameters = count_parameters(model)
    if parameters == 0:
        raise InputError(f"{config.model.name} has no trainable parameters")
    flops = counter.get_total_flops() // PROBE
    return Network(model, memory_format, Cost(parameters, count_parameters(model, True), flops))


def _set_memory_format(model: nn.Module, probe: tuple[int, ...] | None) -> torch.memory_format:
    """Channels-last, which is faster, unless the model fails in it, as `x.view(n, -1)` does."""

    def convert(memory_format: torch.memory_format) -> torch.memory_format:
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.to(memory_format=memory_format)
        return memory_format

    convert(torch.channels_last)
    try:
        if probe:
            model(torch.zeros(PROBE, *probe).to(memory_format=torch.channels_last))
    except RuntimeError:
        return convert(torch.contiguous_format)
    return torch.channels_last
