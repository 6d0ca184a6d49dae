import pytest
import torch
from torch.nn.functional import gelu, relu, silu

from reca_search import InputError, swap
from reca_search.activations.registry import BUILT_IN_FAMILIES, ORIGINAL, configure
from reca_search.models.build import build_model, count_parameters
from reca_search.models.registry import configure_model
from reca_search.models.transformer import build_gpt


def gpt(family, seed=0, width=48, **settings):
    model = configure_model("gpt", layers=2, width=width, context=8)
    return build_gpt(model, configure(family, **settings), seed)


def test_it_has_nanogpts_parameters_with_a_token_for_each_byte():
    with torch.device("meta"):
        model = build_gpt(configure_model("gpt"), configure("gelu"), 0)
    assert count_parameters(model) == 4 * 12 * 128**2 + (256 + 64 + 9) * 128


@pytest.mark.parametrize("family", sorted(BUILT_IN_FAMILIES.keys() - {ORIGINAL}))
def test_any_family_is_gated_at_the_same_size_and_sees_no_later_byte(family):
    layer = {"granularity": "layer"} if "granularity" in configure(family).settings else {}
    for width in (48, 128):
        model, ungated = gpt(family, width=width, gated=True, **layer), gpt("relu", width=width)
        assert count_parameters(model, True) == pytest.approx(count_parameters(ungated), rel=0.01)
    tokens = torch.tensor([[*b"language"], [*b"languish"]])
    one, other = model(tokens)
    assert torch.allclose(one[:5], other[:5], atol=1e-6)
    assert not torch.allclose(one[5], other[5], atol=1e-3)
    one.sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("name", "family", "function"),
    [("swiglu", "swish", silu), ("geglu", "gelu", gelu), ("reglu", "relu", relu)],
)
def test_the_named_units_are_shazeers(name, family, function):
    x = torch.randn(2, 8, 48)
    mlp, same = gpt(name).blocks[0].mlp, gpt(family, gated=True).blocks[0].mlp
    expected = (function(x @ mlp.up.weight.T) * (x @ mlp.value.weight.T)) @ mlp.out.weight.T
    assert torch.allclose(mlp(x), expected, atol=1e-6)
    assert same(x).equal(mlp(x))


@pytest.mark.parametrize(
    ("family", "function"), [("relu2", lambda x: relu(x) ** 2), (ORIGINAL, gelu)]
)
def test_an_ungated_mlp_applies_its_function(family, function):
    x, mlp = torch.randn(2, 8, 48), gpt(family).blocks[0].mlp
    assert torch.allclose(mlp(x), function(x @ mlp.up.weight.T) @ mlp.out.weight.T, atol=1e-6)


def test_a_model_without_a_gate_refuses_one():
    with pytest.raises(InputError, match="swiglu is gated"):
        build_model("small_cnn", activation="swiglu")
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
    with pytest.raises(InputError, match="gelu is gated"):
        swap(model, "gelu", torch.zeros(2, 4), gated=True)


def test_a_gate_goes_only_where_its_family_is_placed():
    blocks = gpt("swiglu", placement="late").blocks
    assert [block.mlp.value is not None for block in blocks] == [False, True]


def test_a_seed_gives_every_activation_the_same_weights_outside_the_mlp():
    plain, gated, other = (m.state_dict() for m in (gpt("relu"), gpt("swiglu"), gpt("relu", 1)))
    for name in ("tokens.weight", "blocks.1.attention.qkv.weight"):
        assert plain[name].equal(gated[name])
        assert not plain[name].equal(other[name])
