import pytest
import torch
import torch.nn.functional as F
from torch import nn

from reca_search.activations.factory import activations_in
from reca_search.errors import InputError
from reca_search.models.swap.replace import swap
from tests.models.swap.networks import AS_RELU, X, net, widths


def blocks():
    def block():
        forward = lambda m, x: m.tanh(F.gelu(m.b(m.act(m.a(x)))))  # noqa: E731
        return net(forward, b=nn.Linear(5, 4), act=nn.ReLU(), tanh=nn.Tanh())

    body = nn.Sequential(*(block() for _ in range(11)))
    return net(lambda m, x: F.silu(m.body(x)), body=body)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"include": ["body.1"]}, ["body.1.act", "body.1.swapped.0"]),
        ({"include": "body.1*.act"}, ["body.1.act", "body.10.act"]),
        (
            {"include": ["body.[12]"], "exclude": ["*.act"]},
            ["body.1.swapped.0", "body.2.swapped.0"],
        ),
        ({"exclude": ["body"]}, ["swapped.0"]),
        ({"exclude": ["body.?"]}, ["body.10.act", "body.10.swapped.0", "swapped.0"]),
        ({"include": ["body.3.tanh"]}, ["body.3.tanh"]),
        ({"include": ["body.*"], "exclude": ["body.?"]}, ["body.10.act", "body.10.swapped.0"]),
        ({"include": ["body.1"], "placement": "early"}, ["body.1.act"]),
    ],
)
def test_include_and_exclude_choose_modules_and_what_lies_under_them(options, expected):
    assert list(activations_in(swap(blocks(), "reca", X, **options), "reca")) == expected


def test_what_is_left_out_computes_as_before():
    model = blocks()
    swapped = swap(model, "reca", X, include=["*.act"], **AS_RELU)
    torch.testing.assert_close(swapped(X), model(X))


def test_an_excluded_module_may_branch_and_loop_as_it_likes():
    def loop(self, x):
        while x.abs().max() > 1:
            x = self.relu(F.relu(x) / 2)
        return x

    inner = net(loop, relu=nn.ReLU(), spare=nn.ReLU())
    model = net(lambda m, x: F.relu(m.a(m.inner(x))), inner=inner)
    swapped = swap(model, "reca", X, exclude=["inner"], **AS_RELU)
    assert (widths(swapped), type(swapped.inner.spare)) == ([5], nn.ReLU)
    torch.testing.assert_close(swapped(50 * X), model(50 * X))


def test_a_squeeze_and_excites_activation_is_replaced_if_it_is_named():
    def excite(m, x):
        return F.relu(x * m.b(m.act(m.a(x.mean(0, keepdim=True)))).sigmoid())

    model = net(excite, b=nn.Linear(5, 4), act=nn.ReLU())
    assert widths(swap(model, "reca", X)) == [4]
    assert widths(swap(model, "reca", X, include=["*", "act"])) == [4, 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": ["bdy.1"]}, r"exclude: no module is named 'bdy.1' \(did you mean body.1\?\)"),
        ({"include": ["act"]}, r"include: no module is named 'act' \(did you mean \*.act\?\)"),
        ({"exclude": [nn.ReLU]}, "takes the names of modules"),
        ({"exclude": ["*"]}, "no activation is left to replace: each one is excluded"),
        ({"include": ["body.1.a"]}, "each one is not included"),
    ],
)
def test_names_that_choose_nothing_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        swap(blocks(), "reca", X, **options)
