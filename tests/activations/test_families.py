import copy
import subprocess
import sys

import pytest
import torch
from torch.nn import functional as F

from reca_search import swap
from reca_search.activations import ConcatenatedReLU, ReflectedReLU
from reca_search.activations.factory import activations_in, make_activation
from reca_search.activations.reflected import fold
from reca_search.activations.registry import FAMILIES, ActivationConfig, configure, find_family
from reca_search.errors import InputError
from reca_search.models import build_model

OWN = """
import torch

class Bent(torch.nn.Module):
    def __init__(self, shape, bend: float = 1.0):
        super().__init__()
        self.bend = torch.nn.Parameter(torch.full(shape, bend))

    def forward(self, x):
        return x * self.bend

def not_a_module():
    return torch.relu

def broken():
    raise KeyError("oops")

def swish(x):
    return -x

def scaled(z, gain, shift: float = 0.0):
    return gain * z + shift

@torch.jit.script
def scripted(x, gain: float = 2.0, shift: float = 0.0):
    return gain * x + shift

def made(gain, shift=0.0):
    return torch.nn.Threshold(100, gain + shift)
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return str(tmp_path / "own.py")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_every_family_is_finite_on_zeros_and_huge_inputs(family, dtype):
    module = make_activation(ActivationConfig(family), (5,))
    x = torch.tensor([[0, 1e4, -1e4, 10, -10]], dtype=dtype, requires_grad=True)
    y = module(x)
    assert (y.shape, y.dtype) == ((1, 5 * getattr(module, "expansion", 1)), dtype)
    for tensor in [y, *torch.autograd.grad(y.float().sum(), [x, *module.parameters()])]:
        assert tensor.isfinite().all()


@pytest.mark.parametrize(
    ("config", "function"),
    [
        (configure("PReLU", slope=0.1), lambda x: F.leaky_relu(x, 0.1)),
        (configure("parametric-swish", beta=2), lambda x: F.silu(2 * x) / 2),
        (configure("silu"), F.silu),
        (configure("elu", alpha=3), lambda x: F.elu(x, 3)),
    ],
)
def test_settings_reach_the_function(config, function):
    x = torch.randn(4, 3, 5) * 4
    torch.testing.assert_close(make_activation(config, (3, 5))(x), function(x))


@pytest.mark.parametrize(
    ("granularity", "channel_dim", "built_in", "users"),
    [
        ("layer", 1, (), ()),
        ("channel", 1, (3,), (3, 1, 1)),
        ("channel", -1, (5,), (5,)),
        ("neuron", 1, (3, 4, 5), (3, 4, 5)),
    ],
)
def test_granularity_sets_the_parameters_shape(own, granularity, channel_dim, built_in, users):
    def make(family, **settings):
        config = configure(family, granularity=granularity, **settings)
        return make_activation(config, (3, 4, 5), channel_dim)

    assert make("reca").alpha.shape == built_in
    assert torch.equal(make(f"{own}:Bent", bend=3).bend, torch.full(users, 3.0))


@pytest.mark.parametrize(("name", "why"), [("not_a_module", "not a torch.nn"), ("broken", "oops")])
def test_a_users_activation_that_cannot_be_made_is_named(own, name, why):
    with pytest.raises(InputError, match=f"{name}.*{why}"):
        make_activation(ActivationConfig(f"{own}:{name}"), (3,))


def test_a_users_function_is_never_taken_for_the_built_in_of_its_name(own):
    config = configure(f"{own}:swish")
    assert find_family(config.family).name == "swish"
    model = torch.nn.Sequential(*(make_activation(c, (1,)) for c in (config, configure("swish"))))
    assert model[0](torch.ones(1)) == -1
    assert [*activations_in(model, config.family)] == ["0"]
    assert [*activations_in(model)] == ["0", "1"]


@pytest.mark.parametrize("name", ["scaled", "scripted", "made"])
def test_a_function_gets_its_further_arguments_as_settings(own, name):
    module = make_activation(configure(f"{own}:{name}", gain=3, shift=0.5), (1,))
    assert copy.deepcopy(module)(torch.ones(1)) == 3.5


@pytest.mark.parametrize("live", [torch.tanh, torch.nn.Tanh, F.tanh, lambda t: t.tanh()])
def test_a_live_class_or_function_is_an_activation(live):
    x = torch.randn(2, 3)
    assert torch.equal(swap(torch.nn.Sequential(torch.nn.ReLU()), live, x)(x), x.tanh())


def taking_channels(argument, trailing):
    """A factory with one argument of this name, for `trailing` axes after the channels."""

    class Scale(torch.nn.Module):
        def __init__(self, **given):
            super().__init__()
            gains = torch.arange(given[argument]).float()
            self.gain = torch.nn.Parameter(gains.view(1, -1, *[1] * trailing))

        def forward(self, x):
            return self.gain * x

    return eval(f"lambda {argument}: Scale({argument}={argument})", {"Scale": Scale})


@pytest.mark.parametrize(
    "argument", ["channels", "num_features", "dim", "in_channels", "c1", "width"]
)
@pytest.mark.parametrize("trailing", [0, 1, 2])
def test_a_required_channel_count_is_the_sites_in_any_layout(argument, trailing):
    config = configure(taking_channels(argument, trailing))
    for shape, axis in [((3, 3, 3), 1), ((3,), 1), ((5, 3), -1), ((3, 5), 1), ((4, 4, 3), -1)]:
        y = make_activation(config, shape, axis)(torch.ones(2, *shape))
        assert y.shape == (2, *shape)
        assert (y.movedim(axis, -1) == torch.arange(3)).all()


def test_any_other_required_argument_must_be_given():
    target = taking_channels("order", 0)
    with pytest.raises(InputError, match=r"`order` has no default.* `channels` stands for"):
        configure(target)
    assert make_activation(configure(target, order="channels"), (7,)).gain.shape == (1, 7)
    assert make_activation(configure(taking_channels("width", 0), width=2), (7,)).gain.numel() == 2


def test_arguments_that_are_named_like_our_settings_stay_the_users():
    class Named(torch.nn.Identity):
        def __init__(self, shape, width="matched", placement="late", granularity=3, l2=0.5):
            super().__init__()
            self.given = shape[0], width, placement, granularity, l2

    config = configure(Named, l2=2.0)
    assert (config.placement, config.granularity, config.l2) == ("all", "channel", 0)
    made = activations_in(build_model("small_cnn", activation=config), Named).values()
    assert [each.given for each in made] == [(n, "matched", "late", 3, 2) for n in (16, 32, 32, 64)]


def test_a_channel_axis_that_is_not_there_is_refused():
    with pytest.raises(InputError, match="channel_dim=2"):
        make_activation(configure("reca"), (3,), channel_dim=2)


def test_only_the_modules_made_for_a_family_are_found():
    made = [make_activation(configure(name), (3,)) for name in ("reca", "relu")]
    model = torch.nn.Sequential(torch.nn.ReLU(), *made)
    assert activations_in(model, "ReLU") == {"2": made[1]}


def test_widening_activations_interleave_their_outputs():
    x = torch.tensor([[2.0, -3.0]])
    assert ReflectedReLU()(x).tolist() == [[2, 0, 0, -2, 0, 3, -3, 0]]
    assert ConcatenatedReLU()(x).tolist() == [[2, 0, 0, 3]]
    assert ReflectedReLU(channel_dim=-1)(x[:, None]).shape == (1, 1, 8)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_widening_keeps_the_memory_format(memory_format):
    x = torch.randn(2, 3, 4, 5).to(memory_format=memory_format)
    assert ReflectedReLU()(x).is_contiguous(memory_format=memory_format)
    assert torch.equal(ReflectedReLU()(x)[:, ::4], x.relu())


def test_a_folded_weight_gives_the_same_on_half_the_outputs():
    x, weight = torch.randn(2, 3, 5, 5), torch.randn(4, 12, 3, 3)
    folded = F.conv2d(ConcatenatedReLU()(x), fold(weight))
    torch.testing.assert_close(folded, F.conv2d(ReflectedReLU()(x), weight), atol=1e-4, rtol=0)


def test_the_registries_and_records_do_not_import_torch():
    modules = ["activations.registry", "models.registry", "training.records", "training.learned"]
    imports = "; ".join(f"import reca_search.{module}" for module in modules)
    code = f"import sys; {imports}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
