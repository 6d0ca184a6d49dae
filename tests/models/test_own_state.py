"""Each run of a user's model starts from its own seed, and from nothing that another run left."""

import functools
import pickle
import threading

import pytest
import torch
from numpy.random import default_rng
from torch import nn

from reca_search.errors import InputError
from reca_search.models import build_model

HEADER = """
import random, numpy as np, torch
from pathlib import Path
from torch import nn

def net(body, activation=None):
    act = activation((4,)) if activation else nn.ReLU()
    return nn.Sequential(nn.Flatten(), body, act, nn.Linear(4, 3))

def holding(values):
    body = nn.Linear(4, 4)
    body.weight.data = torch.as_tensor(values).float().view(4, 4)
    return body
"""


@pytest.fixture
def builder(tmp_path):
    def builder(source):
        (tmp_path / "m.py").write_text(HEADER + source)
        return lambda seed, activation="gelu": build(f"{tmp_path}/m.py:build", seed, activation)

    return builder


def build(model, seed=0, activation="gelu"):
    return build_model(model, 3, (1, 2, 2), activation, seed=seed)


def train(network):
    for weight in network.parameters():
        weight.data += 1


@pytest.mark.parametrize("activation", ["gelu", "original"])
@pytest.mark.parametrize("arguments", ["", "activation"])
def test_a_module_level_backbone_starts_pretrained_in_every_run(
    builder, tmp_path, activation, arguments
):
    torch.save(nn.Linear(4, 4).state_dict(), tmp_path / "body.pt")
    run = builder(f"""
torch.manual_seed(42)
BODY = nn.Linear(4, 4)
BODY.load_state_dict(torch.load(Path(__file__).with_name("body.pt")))
def build({arguments}):
    torch.manual_seed(42)
    return net(BODY, {arguments})
""")
    train(run(0, activation))
    first, second = run(0, activation), run(1, activation)
    for network in (first, second):
        assert torch.equal(network[1].weight, torch.load(tmp_path / "body.pt")["weight"])
    assert not torch.equal(first[3].weight, second[3].weight)


@pytest.mark.parametrize("shared", ["module", "memory"])
def test_what_a_live_factory_holds_is_never_trained(shared):
    body = nn.Linear(4, 4)
    pretrained = body.weight.detach().clone()

    def factory(activation):
        layer = body if shared == "module" else nn.Linear(4, 4)
        layer.weight.data = torch.from_numpy(body.weight.detach().numpy())
        return nn.Sequential(nn.Flatten(), layer, activation(4), nn.Linear(4, 3))

    train(build(factory))
    assert torch.equal(build(factory)[1].weight, pretrained)


def test_shared_state_that_cannot_be_copied_or_that_grows_is_refused():
    locked, growing = nn.Linear(4, 3), nn.Sequential(nn.Flatten())
    locked.lock = threading.Lock()
    with pytest.raises(InputError, match="shares weights with the last"):
        build(lambda: locked, activation="original")
    with pytest.raises(InputError, match="builds on what its last call left"):
        build(lambda: growing.extend([nn.Linear(4, 4), nn.ReLU()]))


def test_a_cached_activation_is_not_shared_by_sites_or_runs():
    cached = functools.cache(lambda: nn.PReLU())
    train(build("small_cnn", activation=cached))
    slopes = [m for m in build("small_cnn", activation=cached).modules() if type(m) is nn.PReLU]
    assert [each.weight.item() for each in slopes] == [0.25] * 4


SEEDED = [
    "def build(): torch.manual_seed(42); return net(nn.Linear(4, 4))",
    "def build(activation): torch.manual_seed(0); return net(nn.Linear(4, 4), activation)",
    "def build(): torch.default_generator.manual_seed(42); return net(nn.LazyLinear(4))",
    "torch.manual_seed(42)\ndef build(): return net(nn.Linear(4, 4))",
    "torch.manual_seed(42)\nBODY = nn.Linear(4, 4)\ndef build(): return net(BODY)",
    "def build(): return net(holding(torch.randn(16, generator=torch.Generator().manual_seed(1))))",
    "def build(): return net(holding(np.random.randn(16)))",
    "def build(): np.random.seed(42); return net(holding(np.random.randn(16)))",
    "np.random.seed(42)\ndef build(): return net(holding(np.random.randn(16)))",
    "def build(): return net(holding(np.random.default_rng(seed=42).normal(size=16)))",
    "def build(): return net(holding(np.random.RandomState(42).randn(16)))",
    "def build(): return net(holding(np.random.Generator(np.random.PCG64(42)).normal(size=16)))",
    "def build(): return net(holding(np.random.Generator(np.random.Philox(key=1)).random(16)))",
    "def build(): return net(holding(np.random.default_rng([4, 2]).normal(size=16)))",
    "from numpy.random import SeedSequence, default_rng\n"
    "def build(): return net(holding(default_rng(SeedSequence(1).spawn(2)[1]).random(16)))",
    "def build(): random.seed(42); return net(holding([random.random() for _ in range(16)]))",
    "def build(): return net(holding(random.Random(42).sample(range(99), 16)))",
]


@pytest.mark.parametrize("source", SEEDED)
def test_initial_weights_follow_the_runs_seed_whatever_seed_the_code_sets(builder, source):
    run = builder(source)
    first, other_seed, other_activation = run(0), run(1), run(0, "reca")
    assert not torch.equal(first[1].weight, other_seed[1].weight)
    for layer in (1, 3):
        assert torch.equal(first[layer].weight, other_activation[layer].weight)


def test_a_live_factory_that_imported_its_generator_by_name_follows_the_seed_too():
    def factory():
        layer = nn.Linear(4, 3)
        layer.bias.data = torch.tensor(default_rng(42).normal(size=3)).float()
        return nn.Sequential(nn.Flatten(), nn.ReLU(), layer)

    first, again, other = (build(factory, seed)[2].bias for seed in (0, 0, 1))
    assert first.equal(again) and not first.equal(other)


def test_a_wiring_that_is_drawn_from_a_fixed_seed_stays_fixed(builder):
    run = builder("""
def build():
    torch.manual_seed(42)
    model = net(nn.Linear(4, 4))
    model.order = torch.randperm(50).tolist(), np.random.default_rng(1).permutation(50).tolist()
    return model
""")
    assert run(0).order == run(1).order


def test_a_model_that_sets_a_seed_can_be_pickled(builder):
    source = "class Body(nn.Linear): ...\ndef build(): torch.manual_seed(1); return net(Body(4, 4))"
    network = builder(source)(0)
    assert torch.equal(pickle.loads(pickle.dumps(network))[1].weight, network[1].weight)


def test_a_model_too_large_for_memory_is_refused_before_it_is_allocated(builder):
    with pytest.raises(InputError, match=r"too large .* 372,529\.\d GiB"):
        builder("def build(): return net(nn.Linear(10**7, 10**7))")(0)


def test_a_factory_that_needs_real_values_is_built_all_the_same(builder):
    assert builder("def build(): return net(nn.Linear(4, torch.tensor(4).item()))")(0)[1].bias.any()
