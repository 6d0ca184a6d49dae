"""Puts the new modules in their places, and the routes on the methods that call them."""

from collections import defaultdict
from collections.abc import Mapping
from copy import deepcopy

from torch import nn

from reca_search.models.swap.kinds import Kind
from reca_search.models.swap.routing import (
    FUNCTIONS,
    Functions,
    InPlace,
    Reused,
    Route,
    add_routes,
    shield,
)
from reca_search.models.swap.sites import Plan, Site, title


def install(
    model: nn.Module,
    plan: Plan,
    new: Mapping[Site, nn.Module],
    kinds: Mapping[str, Kind],
    idle: list[str],
    excluded: list[str],
) -> None:
    """Give each site its `new` module. The `idle` modules, which no site calls, will raise.

    The functional calls within the `excluded` modules are not in the plan, and must not be counted.
    """
    old = {name: model.get_submodule(name) for name in kinds}
    functional = {site.owner for site in plan.sites if not site.slot} | plan.unseen
    if functional:
        for module in [*old.values(), *new.values(), *map(model.get_submodule, excluded)]:
            shield(module)
    for slot in {*idle, *(site.slot for site in plan.sites if site not in plan.direct)} - {""}:
        model.set_submodule(slot, Reused(slot).train(old[slot].training))

    index: dict[Site, int] = {}
    for site in plan.sites:
        owner = model.get_submodule(site.owner[0])
        if site in new:
            write_back = any(call.write_back for call in site.calls)
            module = InPlace(new[site]) if write_back else new[site]
            module.train(old.get(site.slot, owner).training)
        elif site.slot:
            module = deepcopy(old[site.slot])
        else:
            continue
        if site in plan.direct:
            model.set_submodule(site.slot, module)
            continue
        if not site.slot and not isinstance(getattr(owner, FUNCTIONS, None), Functions):
            owner.add_module(FUNCTIONS, Functions().train(owner.training))
        holder = model.get_submodule(site.slot) if site.slot else owner.get_submodule(FUNCTIONS)
        index[site] = len(holder._modules)
        holder.add_module(str(index[site]), module)

    routes: dict[str, dict[str, Route]] = defaultdict(dict)
    for method in [*plan.routes, *plan.inner]:
        modes = plan.routes.get(method)
        steps = {m: [(s.slot, index.get(s)) for s in modes[m]] for m in modes} if modes else None
        routes[method[0]][method[1]] = Route(title(model, method), steps, method in functional)
    for name, methods in routes.items():
        add_routes(model.get_submodule(name), methods)
    _close_transformer_shortcuts(model)


def _close_transformer_shortcuts(model: nn.Module) -> None:
    for module in model.modules():
        # In evaluation, the encoder's fast path computes ReLU or GELU without calling anything.
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
        if isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False
        if isinstance(module, nn.TransformerDecoderLayer):
            vars(module)["activation"] = module.activation  # or a copy would go back to F.relu
