import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune

from reca_search.models.swap.replace import swap
from tests.models.swap.networks import AS_RELU, X, net, widths


def test_lazy_layers_get_their_weights_in_the_copy_only():
    layers = nn.LazyConv2d(4, 3), nn.LazyBatchNorm2d(), nn.ReLU(), nn.Flatten(), nn.LazyLinear(2)
    model, x = nn.Sequential(*layers), torch.randn(2, 3, 4, 4)
    swapped = swap(model, "reca", x)
    assert (widths(swapped), swapped[4].weight.shape) == ([4], (2, 16))
    assert swapped.training and not swapped[1].running_mean.any()
    assert all(model[n].has_uninitialized_params() for n in (0, 1, 4))
    assert model(x).shape == (2, 2)


@pytest.mark.filterwarnings("ignore:.*weight_norm` is deprecated")
@pytest.mark.parametrize(
    "change",
    [
        lambda model: nn.utils.weight_norm(model.a),
        lambda model: nn.utils.parametrizations.weight_norm(model.a),
        lambda model: nn.utils.spectral_norm(model.a)(X),
        lambda model: prune.l1_unstructured(model.a, "weight", 0.5),
        lambda model: setattr(model, "last", {"outputs": [model.a(X)]}),
        lambda model: setattr(model, "tools", [threading.Lock(), F, (n for n in range(3))]),
    ],
)
def test_a_model_that_deepcopy_refuses_is_swapped_and_trains(change):
    model = net(lambda m, x: F.relu(m.a(x))).eval()
    change(model)
    swapped = swap(model, "reca", X, **AS_RELU)
    torch.testing.assert_close(swapped(X), model(X))
    swapped(X).sum().backward()
    assert all(p.grad is not None for p in swapped.a.parameters())
    assert all(p.grad is None for p in model.parameters())


def test_a_stored_lambda_calls_the_copys_layers():
    model = net(lambda m, x: m.step(x), norm=nn.BatchNorm1d(5), act=nn.ReLU())
    model.step = lambda x: model.act(model.norm(model.a(x)))
    swapped = swap(model, "mish", X)
    torch.testing.assert_close(swapped(X), F.mish(swapped.norm(swapped.a(X))))
    assert model.norm.num_batches_tracked == 0
