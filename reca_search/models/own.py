"""A user's model. Its factory either takes our activations, or has its own swapped for them."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

import torch
from torch import Tensor, nn

from reca_search.activations.factory import activations_in
from reca_search.activations.registry import ORIGINAL, ActivationConfig
from reca_search.errors import InputError
from reca_search.models.registry import ModelConfig, configure_model
from reca_search.models.seeding import derived_seed
from reca_search.models.sites import Sites
from reca_search.models.user_factory import Built, UserFactory
from reca_search.settings import Scalar, counted
from reca_search.user_code.arguments import arguments_of
from reca_search.user_code.loading import load
from reca_search.user_code.process_state import preserved_process_state, seeded_process_state
from reca_search.user_code.reference import CodeReference
from reca_search.user_code.sharing import unshared
from reca_search.user_code.sources import live_objects
from reca_search.user_code.tracebacks import describe_error

RELU = Sites(ActivationConfig("relu"))
_COPIES = 3  # of a model's weights, while it is built and swapped
# How torch, torchvision, timm and transformers say that an image is of the wrong size.
_WRONG_SIZE = re.compile(
    r"shapes cannot be multiplied|is invalid for input of size|must match the size of tensor"
    r"|Sizes of tensors must match|Given normalized_shape|Output size is too small"
    r"|Kernel size can't be greater|Padding size should be less|more than 1 spatial element"
    r"|(image|img|input)[ _](height|width|size|resolution)",
    re.IGNORECASE,
)


def construct(
    model: ModelConfig, classes: int, shape: tuple[int, ...], sites: Sites, seed: int
) -> nn.Module:
    """The model that a user's factory builds for this seed, with the activations of `sites`."""
    untouched = sites.config.family == ORIGINAL
    network, takes_ours = _build(model, classes, shape, sites, seed)
    if takes_ours or untouched:
        return network

    # Here, as it imports torch's tracers.
    from reca_search.models.swap.replace import replace_activations

    with _size_advice(), seeded_process_state(derived_seed(seed, "swap")):
        return replace_activations(network, sites.config, torch.zeros(2, *shape), model.swap)


def describe_own_model(
    model: ModelConfig, activation: ActivationConfig, classes: int, example: Tensor
) -> list[str]:
    """A few lines on where `activation` goes in a user's model; none for a built-in one."""
    if not isinstance(model.name, CodeReference):
        return []
    if activation.family == ORIGINAL:
        return ["Left as it is"]
    from reca_search.models.swap.replace import describe_swap

    shape = tuple(example.shape[1:])
    network, takes_ours = _build(model, classes, shape, Sites(activation), 0)
    if takes_ours:
        asked = counted(len(activations_in(network)), "activation")
        return [f"Its factory asks for {asked}, and nothing else is replaced"]
    with _size_advice(), seeded_process_state(0):
        return describe_swap(network, activation, example, model.swap)


def same_as_format_1(model: ModelConfig, classes: int, shape: tuple[int, ...]) -> bool:
    """Whether an activation goes to the sites and axes in this model that format 1 chose."""
    if not isinstance(model.name, CodeReference):
        return True
    from reca_search.models.swap import replace

    network, takes_ours = _build(model, classes, tuple(shape), RELU, 0)
    with preserved_process_state():
        return takes_ours or replace.same_as_format_1(network, torch.zeros(2, *shape))


def size_hint(error: BaseException) -> str:
    """A sentence on `data.image_size` if the size of the images may be the cause, or nothing."""
    while error.__cause__ is not None:
        error = error.__cause__
    if not _WRONG_SIZE.search(str(error)):
        return ""
    return "If it is made for another size, set data.image_size"


def refuse_selection(model: ModelConfig) -> None:
    """For a model that asks for its activations, so that there is no swap to restrict."""
    if model.swap.include or model.swap.exclude:
        raise InputError(
            f"include and exclude choose what is swapped, and nothing is in {model.name}, which is "
            "built with its activation. Leave them out, or use the activation's `placement`"
        )


def can_narrow(model: ModelConfig, classes: int, shape: tuple[int, ...]) -> bool:
    """Whether a widening activation's `width: matched` applies. If not, `swap` says why."""
    if not isinstance(model.name, CodeReference):
        return True
    if not _rehearse(_factory(model, classes, shape), 0).asked:
        return False
    if type(model.settings.get("width")) not in (int, float):
        raise InputError(
            f"{model.name} has no numeric `width` argument by which to match ReLU's parameter "
            "count; add one, or give the activation `width: full`"
        )
    return True


def with_lazy_layers(network: nn.Module, shape: tuple[int, ...]) -> nn.Module:
    """`network`, run once if it has layers that get their weights from their first input."""
    if any(map(nn.parameter.is_lazy, (*network.parameters(), *network.buffers()))):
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


def _factory(model: ModelConfig, classes: int, shape: tuple[int, ...]) -> UserFactory:
    model = configure_model(model.name, **model.settings)
    assert isinstance(model.name, CodeReference)
    return UserFactory(model.name, classes, shape, model.settings)


def _build(
    model: ModelConfig, classes: int, shape: tuple[int, ...], sites: Sites, seed: int
) -> tuple[nn.Module, bool]:
    """The factory's model before any swap, and whether it took its activations from `sites`."""
    factory = _factory(model, classes, shape)
    first = _rehearse(factory, seed, untouched=sites.config.family == ORIGINAL)
    layers = _count_layers(first.network)
    if first.asked:
        refuse_selection(model)
    # Which sites are the early half is known only once they have been counted.
    arguments = seed, sites if first.asked else None, first.asked // 2
    built = factory(*arguments)
    if (_count_layers(first.network), built.asked) != (layers, first.asked):
        raise InputError(
            f"{model.name} builds on what its last call left, so that each run would get another "
            "model. Build its layers anew in each call, or copy them with copy.deepcopy"
        )
    network = unshared(built.network, first.network)
    if first.has_fixed_seed or built.has_fixed_seed:
        # Only the weights follow the run's seed. A wiring that was drawn at random stays as it is.
        drawn = dict(factory(*arguments, mix_seeds=True).network.named_parameters())
        for name, weight in network.named_parameters():
            if (
                name in drawn
                and not nn.parameter.is_lazy(weight)
                and drawn[name].shape == weight.shape
            ):
                weight.detach().copy_(drawn[name].detach())
    with _size_advice(), seeded_process_state(derived_seed(seed, "lazy")):
        return with_lazy_layers(network, shape), first.asked > 0


def _count_layers(network: nn.Module) -> int:
    """Its modules, less the activations that we made."""
    ours = {each for module in activations_in(network).values() for each in module.modules()}
    return sum(module not in ours for module in network.modules())


def _rehearse(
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


@contextmanager
def _size_advice() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if hint := size_hint(error):
            raise InputError(f"{error}. {hint}") from error
        raise


def weight_bytes(model: ModelConfig, classes: int, shape: tuple[int, ...]) -> int:
    """The size of a user's model, found without allocating it; 0 if its factory needs values."""
    factory = _factory(model, classes, tuple(shape))
    # A live factory might keep what it builds, and hand out layers without values ever after.
    if factory.reference.digest in live_objects:
        return 0
    return _weight_bytes(factory.reference, classes, factory.shape, (*factory.settings.items(),))


@lru_cache(maxsize=64)
def _weight_bytes(
    reference: CodeReference,
    classes: int,
    shape: tuple[int, ...],
    settings: tuple[tuple[str, Scalar], ...],
) -> int:
    factory = UserFactory(reference, classes, shape, dict(settings))
    with suppress(InputError), warnings.catch_warnings(action="ignore"):
        network = _rehearse(factory, 0, device="meta").network
        with suppress(InputError), torch.device("meta"), preserved_process_state():
            with_lazy_layers(network, shape)
        tensors = [*network.parameters(), *network.buffers()]
        return sum(
            each.numel() * each.itemsize for each in tensors if not nn.parameter.is_lazy(each)
        )
    return 0


def refuse_too_large(model: ModelConfig, classes: int, shape: tuple[int, ...]) -> None:
    """Raise an InputError if building a user's model would use up this machine's memory."""
    import psutil  # here, because a host that only trains built-in models need not have it

    size, available = weight_bytes(model, classes, shape), psutil.virtual_memory().available
    if _COPIES * size > available:
        raise InputError(
            f"{model.name} is too large for this machine's memory: its weights take "
            f"{size / 2**30:,.1f} GiB, building it takes {_COPIES} times that, and "
            f"{available / 2**30:,.1f} GiB are free. Make it smaller"
        )
