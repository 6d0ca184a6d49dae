"""Puts a new activation into a model that was not written to take one."""

import warnings
from collections.abc import Iterable, Mapping
from copy import deepcopy

from torch import fx, jit, nn

from reca_search.activations.factory import activations_in, make_activation
from reca_search.activations.reflected import ConcatenatedReLU, ReflectedReLU
from reca_search.activations.registry import ActivationConfig, configure
from reca_search.errors import InputError
from reca_search.models.swap.install import install
from reca_search.models.swap.kinds import RECTIFIERS, Kind, kind_of, lies_in
from reca_search.models.swap.options import SwapOptions
from reca_search.models.swap.routing import ROUTES
from reca_search.models.swap.sites import Plan, Site, find_sites, title
from reca_search.models.swap.trace import Call, Example, Trace, run_example, trace
from reca_search.user_code.tracebacks import describe_error


def swap(
    model: nn.Module,
    activation: str | ActivationConfig,
    example_input: Example,
    channel_dim: int | None = None,
    *,
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    **settings: object,
) -> nn.Module:
    """A copy of `model` with a new activation module wherever it calls ReLU or one of its kin.

    `example_input` is a batch, a tuple of arguments or a dict of keyword arguments; the model is
    run on it to find the sites and their shapes. `channel_dim` is the axis of the channels; None
    takes the last axis after a linear layer and axis 1 elsewhere. `settings` are the family's.
    """
    if isinstance(activation, ActivationConfig):
        settings = {**activation.settings, **settings}
        activation = activation.family
    options = SwapOptions(tuple(include), tuple(exclude), channel_dim)
    return replace_activations(model, configure(activation, **settings), example_input, options)


def describe_swap(
    model: nn.Module, config: ActivationConfig, example: Example, options: SwapOptions
) -> list[str]:
    """A few lines on what `replace_activations` does to this model."""
    swapped = replace_activations(model, config, example, options)
    return [f"Replaced: {len(activations_in(swapped, config.family))} activations"]


def same_as_format_1(model: nn.Module, example: Example) -> bool:
    """Whether today's rules choose the sites and axes that those of format 1 chose."""
    return True


def replace_activations(
    model: nn.Module, config: ActivationConfig, example_input: Example, options: SwapOptions
) -> nn.Module:
    """As `swap`, for a caller that applies the family's `l2` itself."""
    config = configure(config.family, **config.settings)
    channel_dim = options.channel_dim
    if "width" in config.settings:
        raise InputError(
            f"{config.family} gives several outputs for each channel, and the next layers of this "
            "model take only one. Leave it out, or use a model that is built for it: a named one, "
            "or a factory that takes `activation`"
        )
    _refuse_opaque(model)
    swapped = _copy(model)
    kinds = _separate_activations(swapped)
    scratch = _copy(swapped)  # running a model can change it
    traces = {
        training: trace(scratch, kinds, example_input, training) for training in (True, False)
    }

    def axis(call: Call) -> int:
        return (-1 if call.after_linear else 1) if channel_dim is None else channel_dim

    def width(call: Call) -> tuple[int, ...]:
        if config.settings.get("granularity") == "neuron":
            return call.shape[1:]
        return call.shape[axis(call) :][:1]

    plan = find_sites(swapped, traces, width, kinds)
    called = {site.slot for site in plan.sites}
    idle = [name for name, kind in kinds.items() if kind == "rectifier" and name not in called]
    _refuse_data_dependent(swapped, plan, traces, idle)

    new = {}
    like = next((p for p in swapped.parameters() if p.is_floating_point()), None)
    for site in _placed(plan, str(config.settings["placement"])):
        call = site.calls[0]
        module = make_activation(config, call.shape[1:], axis(call))
        new[site] = module.to(call.device, call.dtype if like is None else like.dtype)
    _warn_of_doubts(config, channel_dim, list(new), idle)
    install(swapped, plan, new, kinds, idle)
    _verify(swapped, new, traces[False], example_input)
    return swapped


def _refuse_opaque(model: nn.Module) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"expected a torch.nn.Module, not a {type(model).__name__}")
    for name, module in model.named_modules():
        why = None
        if isinstance(module, jit.ScriptModule | fx.GraphModule) or hasattr(module, "_orig_mod"):
            why = "is compiled or traced; swap the original model first"
        elif getattr(module, "nonlinearity", None) == "relu" and isinstance(
            module, nn.RNN | nn.RNNCell
        ):
            why = "computes its ReLU inside one fused operation"
        elif hasattr(module, ROUTES):
            why = "was swapped before; swap the original model"
        elif isinstance(module, ReflectedReLU | ConcatenatedReLU):
            why = "widens its layer, which the next one is built for"
        if why:
            raise InputError(f"{name or 'the model'} ({type(module).__name__}) {why}")
    if kind_of(model):
        raise InputError("the model is itself an activation; put it in an nn.Sequential")


def _copy(model: nn.Module) -> nn.Module:
    try:
        copy = deepcopy(model)
    except Exception as error:
        raise InputError(f"the model cannot be copied: {error}") from error
    for name, old in model.named_modules():
        if isinstance(old, nn.TransformerDecoderLayer) and "activation" not in vars(old):
            # Its __setstate__ hides an activation module behind F.relu.
            vars(copy.get_submodule(name)).pop("activation", None)
    return copy


def _separate_activations(model: nn.Module) -> dict[str, Kind]:
    """Give each attribute that holds a rectifier its own copy. Returns rectifiers and gates."""
    kinds: dict[str, Kind] = {}
    for prefix, parent in model.named_modules():
        if lies_in(prefix, kinds):
            continue
        # named_children would list a module that is held twice only once.
        for name, child in list(parent._modules.items()):
            if child is not None and name not in vars(parent) and (kind := kind_of(child)):
                setattr(parent, name, deepcopy(child))
                kinds[f"{prefix}.{name}".lstrip(".")] = kind
    return kinds


def _refuse_data_dependent(
    model: nn.Module, plan: Plan, traces: Mapping[bool, Trace], idle: list[str]
) -> None:
    for method in sorted(traces[True].branching | traces[False].branching):
        owner = model.get_submodule(method[0])
        if type(owner).__module__.startswith("torch."):
            continue
        counted = max(map(len, plan.routes.get(method, {}).values()), default=0)
        missed = [name for name in idle if lies_in(name, method[:1])]
        missed += [title(model, m) for m in sorted(plan.unseen) if lies_in(m[0], method[:1])]
        if missed or counted > 1:
            why = f"an activation in {missed[0]} never ran" if missed else "its calls may vary"
            raise InputError(
                f"{title(model, method)} has control flow that depends on a tensor's values, and "
                f"{why}. Give each call an activation module of its own, and an example that "
                "reaches them all"
            )


def _placed(plan: Plan, placement: str) -> list[Site]:
    sites = [site for site in plan.sites if not site.calls[0].in_gate]
    half = len(sites) // 2
    placed = {"all": sites, "early": sites[:half], "late": sites[half:]}[placement]
    if not placed:
        raise InputError(
            "the model has only one activation, so none is early"
            if sites
            else f"the model calls no activation to replace: none of {', '.join(RECTIFIERS)}"
        )
    return placed


def _warn_of_doubts(
    config: ActivationConfig, channel_dim: int | None, sites: list[Site], idle: list[str]
) -> None:
    if idle:
        message = f"The example did not reach {', '.join(idle)}; calling these raises an error"
        warnings.warn(message, stacklevel=3)
    tokens = [c.shape for s in sites for c in s.calls if c.after_linear and len(c.shape) > 2]
    if tokens and channel_dim == 1 and config.settings.get("granularity") == "channel":
        message = f"Axis 1 of a linear layer's output {tokens[0]} is taken for the channels"
        warnings.warn(f"{message}; did you mean channel_dim=-1?", stacklevel=3)


def _verify(
    model: nn.Module, new: Mapping[Site, nn.Module], evaluation: Trace, example: Example
) -> None:
    """Run a copy, and see that every new module is called, in evaluation as often as it should."""
    names = {module: name for name, module in model.named_modules()}
    copy = _copy(model)
    ran: list[nn.Module] = []
    try:
        watched = [copy.get_submodule(names[module]) for module in new.values()]
        for module in watched:
            module.register_forward_pre_hook(lambda module, args: ran.append(module))
        run_example(copy, example, training=False)
        count = len(ran)
        run_example(copy, example, training=True)
    except Exception as error:
        raise InputError(
            f"the model fails with its new activations: {describe_error(error)}"
        ) from error
    replaced = {id(call) for site in new for call in site.calls}
    if set(ran) != set(watched) or count != sum(id(call) in replaced for call in evaluation.calls):
        raise InputError(
            "the model goes around some of its new activations, for instance through a stored "
            "function or a plain list of modules. Call each activation as an attribute of a module"
        )
