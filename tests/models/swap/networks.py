"""Small models for the tests of `swap`."""

import torch
from torch import nn

from reca_search.activations.factory import activations_in

AS_RELU = {"beta": 0, "delta": 0}
X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))


def recas(model):
    return list(activations_in(model, "reca").values())


def widths(model):
    return sorted(module.alpha.numel() for module in recas(model))


def net(forward, **members):
    """A model whose layers a, b and c have 5, 6 and 7 outputs, with this forward method."""
    model = type("Net", (nn.Module,), {"forward": forward})()
    layers = {"a": nn.Linear(4, 5), "b": nn.Linear(5, 6), "c": nn.Linear(6, 7)}
    for name, member in {**layers, **members}.items():
        setattr(model, name, member)
    return model
