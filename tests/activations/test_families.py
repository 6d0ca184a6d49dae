import subprocess
import sys

import pytest
import torch
from torch.nn import functional as F

from reca_search.activations import ConcatenatedReLU, ReflectedReLU
from reca_search.activations.factory import activations_in, make_activation
from reca_search.activations.reflected import fold
from reca_search.activations.registry import FAMILIES, ActivationConfig, configure
from reca_search.errors import InputError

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
