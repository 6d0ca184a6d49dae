import pytest
import torch

from reca_search.activations.registry import configure
from reca_search.errors import InputError
from reca_search.models import build_model
from reca_search.models.build import count_parameters

OWN = """
import math
from torch import nn

def plain(num_classes, input_shape, hidden=7):
    first = nn.Linear(math.prod(input_shape), hidden)
    return nn.Sequential(nn.Flatten(), first, nn.ReLU(), nn.Linear(hidden, num_classes))

def asking(classes, input_shape, activation, width=100):
    layers, inputs = [nn.Flatten()], math.prod(input_shape)
    for _ in range(4):
        layers += [nn.Linear(inputs, width), activation((width,))]
        inputs = width * getattr(layers[-1], "expansion", 1)
    return nn.Sequential(*layers, nn.Linear(inputs, classes))

def fixed(classes, input_shape, activation):
    return asking(classes, input_shape, activation)

def forgetful(activation):
    return nn.ReLU()

def by_class(classes, activation=nn.ReLU):
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 7), activation(), nn.Linear(7, classes))

def by_name(classes, activation="ReLU"):
    return by_class(classes, getattr(nn, activation))

def by_instance(classes, activation=nn.ReLU()):
    return by_class(classes, lambda: activation)

def shapeless(classes, activation):
    return by_class(classes, activation)

def misnamed(n_classes):
    return by_class(n_classes)

def for_larger_images(classes):
    return plain(classes, (1, 8, 8))

built = by_class(3)

def broken():
    return 1 / 0

def not_a_module():
    return {}
"""


@pytest.fixture
def build(tmp_path):
    (tmp_path / "own.py").write_text(OWN)

    def build(name, activation, **settings):
        reference = f"{tmp_path}/own.py:{name}"
        return build_model(reference, 3, (1, 4, 4), activation, seed=0, **settings)

    return build


def test_a_plain_model_gets_its_settings_and_has_its_activations_swapped(build):
    model = build("plain", configure("reca", beta=2), hidden=5)
    assert model[2].beta.tolist() == [2] * 5
    assert model(torch.zeros(2, 1, 4, 4)).shape == (2, 3)


@pytest.mark.parametrize("name", ["by_class", "by_name", "by_instance"])
def test_a_model_with_an_activation_argument_of_its_own_is_swapped_too(build, name):
    assert build(name, configure("reca", beta=2))[2].beta.tolist() == [2] * 7


@pytest.mark.parametrize("name", ["plain", "asking"])
def test_a_seed_gives_candidates_the_same_weights(build, name):
    assert torch.equal(build(name, "reca")[-1].weight, build(name, "relu")[-1].weight)


@pytest.mark.parametrize(
    ("placement", "kinds"), [("early", "ELU ELU ReLU ReLU"), ("late", "ReLU ReLU ELU ELU")]
)
def test_placement_halves_the_sites_that_a_factory_asks_for(build, placement, kinds):
    model = build("asking", configure("elu", placement=placement))
    assert [type(layer).__name__ for layer in model[2::2]] == kinds.split()


def test_a_factory_with_a_width_is_matched_to_relu(build):
    model = build("asking", "rrelu")
    assert model(torch.zeros(2, 1, 4, 4)).shape == (2, 3)
    assert count_parameters(model) == pytest.approx(count_parameters(build("asking", "relu")), 0.05)


@pytest.mark.parametrize(
    ("name", "activation", "why"),
    [
        ("fixed", "rrelu", "width: full"),
        ("plain", "rrelu", "several outputs"),
        ("by_class", "rrelu", "several outputs"),
        ("forgetful", "reca", "never calls it"),
        ("broken", "reca", r"broken failed: ZeroDivisionError.*\(own.py, line 43\)"),
        ("shapeless", "reca", "with the shape of one sample"),
        ("misnamed", "reca", "`n_classes` has no default.* take `classes`"),
        ("for_larger_images", "reca", "set data.image_size"),
        ("built", "reca", "name its class"),
        ("not_a_module", "reca", "gave a dict"),
    ],
)
def test_what_cannot_be_built_is_explained(build, name, activation, why):
    with pytest.raises(InputError, match=why):
        build(name, activation)
