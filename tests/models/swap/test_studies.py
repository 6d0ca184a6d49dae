"""What a study asks of `swap`: a description, and the rules of format 1."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

from reca_search.activations.factory import activations_in
from reca_search.activations.registry import configure
from reca_search.models.swap.options import SwapOptions
from reca_search.models.swap.replace import describe_swap, replace_activations, same_as_format_1
from tests.models.swap.networks import AS_RELU, X, net

TOKENS = torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(0))


class Squared(nn.Module):
    def forward(self, x):
        return F.relu(x).square()


def test_the_description_groups_the_sites_by_kind_and_axis():
    model = torchvision.models.mobilenet_v3_small()
    options = SwapOptions(exclude=("features.0",))
    lines = describe_swap(model, configure("reca"), torch.randn(1, 3, 32, 32), options)
    assert lines[:-1] == [
        "Replaced: 5 ReLU in features.*.block.*.*; 16 to 88 channels on axis 1",
        "Replaced: 17 Hardswish in features.*.block.*.*, features.12.2; "
        "96 to 576 channels on axis 1",
        "Replaced: 1 Hardswish in classifier.1; 1024 channels on the last axis",
        "Kept: 1 Hardswish in features.0.2; excluded",
        "Kept: 9 ReLU in features.*.block.*.activation; in a squeeze-and-excite",
        "Kept: 9 Hardsigmoid in features.*.block.*.scale_activation; not a rectifier",
    ]


@pytest.mark.parametrize(
    ("config", "change"),
    [
        (configure("relu"), "With relu, the outputs on the example do not move"),
        (
            configure("reca", alpha=0.75, **AS_RELU),
            "With reca, the outputs on the example move by 50% of their norm",
        ),
    ],
)
def test_the_description_says_how_far_the_outputs_move(config, change):
    model = nn.Sequential(nn.LazyLinear(5), nn.ReLU(), nn.Dropout())
    assert describe_swap(model, config, X, SwapOptions())[-1] == change


def test_the_description_names_what_the_example_did_not_reach():
    model = net(lambda m, x: F.relu(x), spare=nn.GELU())
    assert describe_swap(model, configure("relu"), X, SwapOptions())[:2] == [
        "Replaced: 1 relu in the model's own code; 4 channels on the last axis",
        "Not reached by the example: spare",
    ]


def test_format_1_rules_give_the_modules_and_axes_that_its_weights_fit():
    def forward(m, x):
        x = m.squared(m.a(x))
        return m.clip(F.relu(m.norm(m.b(x))) ** 2 * F.relu(m.scale)).mT.relu()

    members = {"squared": Squared(), "norm": nn.LayerNorm(6), "clip": nn.Hardtanh()}
    model = net(forward, scale=nn.Parameter(torch.ones(6)), **members)
    options = SwapOptions(format_1_rules=True)
    swapped = replace_activations(model, configure("reca", l2=0.1), TOKENS, options)
    assert {n: (m.shape, m.channel_dim) for n, m in activations_in(swapped, "reca").items()} == {
        "squared.swapped.0": ((5,), -1),
        "clip": ((3,), 1),
        "swapped.0": ((6,), -1),
        "swapped.1": ((), None),
        "swapped.2": ((6,), 1),
    }


@pytest.mark.parametrize(
    ("layers", "same"),
    [
        ([nn.Linear(4, 5), nn.GELU(), nn.Conv1d(3, 2, 1), nn.Flatten(), nn.ReLU()], True),
        ([nn.Linear(4, 5), Squared()], False),
        ([nn.Conv1d(3, 2, 1), nn.Unflatten(0, (1, 2)), nn.ReLU()], False),
        ([net(lambda m, x: m.a(x).relu() ** 2)], False),
    ],
)
def test_a_model_is_the_same_as_in_format_1_if_its_sites_and_axes_are(layers, same):
    assert same_as_format_1(nn.Sequential(*layers), TOKENS) is same
