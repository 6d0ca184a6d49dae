"""A user's model as its factory builds it, from the run's seed and with no other run's state."""

from contextlib import suppress

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from reca_search.activations.factory import activations_in
from reca_search.activations.registry import ORIGINAL, ActivationConfig
from reca_search.errors import InputError
from reca_search.models.own_factory import Built, UserFactory
from reca_search.models.registry import ModelConfig, configure_model
from reca_search.models.seeding import derived_seed
from reca_search.models.sites import Sites
from reca_search.user_code.arguments import arguments_of
from reca_search.user_code.loading import load
from reca_search.user_code.process_state import seeded_process_state
from reca_search.user_code.reference import CodeReference
from reca_search.user_code.sharing import unshared
from reca_search.user_code.tracebacks import describe_error

RELU = Sites(ActivationConfig("relu"))


def build_unswapped(
    model: ModelConfig, classes: int, shape: tuple[int, ...], sites: Sites, seed: int
) -> tuple[nn.Module, bool]:
    """The factory's model before any swap, and whether it took its activations from `sites`."""
    factory = factory_of(model, classes, shape)
    first = rehearse(factory, seed, untouched=sites.config.family == ORIGINAL)
    layers = _count_layers(first.network)
    if first.asked:
        refuse_selection(model)
    # Which sites are the early half is known only once they have been counted.
    arguments = seed, sites if first.asked else None, first.asked // 2
    drawn = {}
    if first.has_fixed_seed:
        # Only the weights follow the run's seed. A wiring that was drawn at random stays as it is.
        mixed = factory(*arguments, mix_seeds=True).network.named_parameters()
        drawn = {name: weight.detach().clone() for name, weight in mixed if not is_lazy(weight)}
    # Last, since pickle finds only the classes of a module's latest run.
    built = factory(*arguments)
    if (_count_layers(first.network), built.asked) != (layers, first.asked):
        raise InputError(
            f"{model.name} builds on what its last call left, so that each run would get another "
            "model. Build its layers anew in each call, or copy them with copy.deepcopy"
        )
    network = unshared(built.network, first.network)
    for name, weight in network.named_parameters():
        if name in drawn and not is_lazy(weight) and drawn[name].shape == weight.shape:
            weight.detach().copy_(drawn[name])
    with seeded_process_state(derived_seed(seed, "lazy")):
        return with_lazy_layers(network, shape), first.asked > 0


def rehearse(
    factory: UserFactory, seed: int, untouched: bool = False, device: str | None = None
) -> Built:
    """A first call, with ReLU as `activation` if the factory is written to take ours."""
    argument = arguments_of(load(factory.reference)).get("activation")
    if argument is None:
        return factory(seed, device=device)
    if untouched and argument.default is not argument.empty:
        with suppress(InputError):  # a default of None need not work
            return factory(seed, device=device)
    if argument.default not in (argument.empty, None):
        # Such as `activation=nn.ReLU`: a model that is not written for ours keeps its own default.
        with suppress(InputError):
            if (built := factory(seed, RELU, device=device)).asked:
                return built
        return factory(seed, device=device)
    built = factory(seed, RELU, device=device)
    if not built.asked:
        raise InputError(
            f"{factory.reference} takes `activation` but never calls it with a site's shape"
        )
    return built


def factory_of(model: ModelConfig, classes: int, shape: tuple[int, ...]) -> UserFactory:
    """The factory of a user's model, with the defaults for any setting that is left out."""
    model = configure_model(model.name, **model.settings)
    assert isinstance(model.name, CodeReference)
    return UserFactory(model.name, classes, shape, model.settings)


def with_lazy_layers(network: nn.Module, shape: tuple[int, ...]) -> nn.Module:
    """`network`, run once if it has layers that get their weights from their first input."""
    if any(map(is_lazy, (*network.parameters(), *network.buffers()))):
        modes = {module: module.training for module in network.modules()}
        try:
            with torch.no_grad():
                network.eval()(torch.zeros(2, *shape))
        except Exception as error:
            message = f"the model fails on images of shape {shape}: {describe_error(error)}"
            raise InputError(message) from error
        for module, training in modes.items():
            module.training = training
    return network


def refuse_selection(model: ModelConfig) -> None:
    """For a model that asks for its activations, so that there is no swap to restrict or blend."""
    if model.swap.include or model.swap.exclude:
        raise InputError(
            f"include and exclude choose what is swapped, and nothing is in {model.name}, which is "
            "built with its activation. Leave them out, or use the activation's `placement`"
        )
    if model.swap.blend:
        raise InputError(
            f"{model.name} is built with its activation, so there is no original to blend from. "
            "Set swap.blend to false, or take `activation` out of the factory's arguments"
        )


def _count_layers(network: nn.Module) -> int:
    """Its modules, less the activations that we made."""
    ours = {each for module in activations_in(network).values() for each in module.modules()}
    return sum(module not in ours for module in network.modules())
