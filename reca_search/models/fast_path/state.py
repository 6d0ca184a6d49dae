"""Runs a model for a test, and leaves it as it was."""

import copy
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from reca_search.user_code.process_state import preserved_process_state

_CONTAINERS = (dict, OrderedDict, defaultdict, list, set)  # a subclass may be frozen


@contextmanager
def preserved_model(model: nn.Module) -> Iterator[None]:
    """Undo what the block does to the modules' attributes and tensors, and to random numbers.

    A copy would not do: some models cannot be copied, and a copied lambda calls the original.
    """
    tables = [vars(module) for module in model.modules()]
    values = [value for table in tables for value in table.values()]
    containers: list[Any] = [*tables, *(v for v in values if type(v) in _CONTAINERS)]
    contents = [copy.copy(container) for container in containers]
    tensors = {
        value: value.detach().clone()
        for value in (*model.parameters(), *model.buffers(), *values)
        if isinstance(value, Tensor) and value.layout == torch.strided and not value.is_meta
    }
    generators = {v: v.get_state() for v in values if isinstance(v, torch.Generator)}
    try:
        with preserved_process_state():
            yield
    finally:
        for container, content in zip(containers, contents, strict=True):
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(content)
        for tensor, old in tensors.items():
            if tensor.shape != old.shape:
                tensor.data = old
            elif not torch.equal(tensor, old):
                tensor.data.copy_(old)
        for generator, state in generators.items():
            generator.set_state(state)
