import pytest
import torch
import torchvision
from torch import nn

from reca_search.activations.registry import configure
from reca_search.errors import InputError
from reca_search.models import build_model
from reca_search.models.build import count_parameters
from reca_search.models.own import describe_own_model, same_as_format_1, size_hint
from reca_search.models.registry import ModelConfig, configure_model
from reca_search.models.sites import Site
from reca_search.models.swap.options import SwapOptions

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

def required(hidden, classes):
    return plain(classes, (1, 4, 4), hidden)

def optional(classes, activation=None):
    return by_class(classes, (lambda: activation(7)) if activation else nn.Mish)

def exits():
    raise SystemExit("no GPU")

def for_colour(classes):
    return nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU())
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
        ("for_colour", "reca", "to have 3 channels(?!.*image_size)"),
        ("required", "reca", "`hidden` has no default, so it needs a value"),
        ("exits", "reca", "SystemExit: no GPU"),
        ("built", "reca", "name its class"),
        ("not_a_module", "reca", "gave a dict"),
    ],
)
def test_what_cannot_be_built_is_explained(build, name, activation, why):
    with pytest.raises(InputError, match=why):
        build(name, activation)


def test_an_argument_without_a_default_is_a_setting(build):
    assert build("required", "relu", hidden=5)[1].out_features == 5


@pytest.mark.parametrize(
    ("name", "kind"), [("optional", nn.Mish), ("by_class", nn.ReLU), ("asking", nn.ReLU)]
)
def test_original_leaves_a_factory_its_own_activation(build, name, kind):
    untouched, changed = build(name, "original"), build(name, "elu")
    assert (type(untouched[2]), type(changed[2])) == (kind, nn.ELU)
    assert torch.equal(untouched[-1].weight, changed[-1].weight)


def test_original_gives_mobilenet_the_activations_that_torchvision_has():
    ours = build_model("mobilenet_v3_small", activation="original")
    theirs = torchvision.models.mobilenet_v3_small().named_modules()
    expected = [m for name, m in theirs if "activation" not in name and not [*m.children()]]
    assert [type(m.activation) for m in ours.modules() if isinstance(m, Site)] == [
        type(m) for m in expected if isinstance(m, nn.ReLU | nn.Hardswish)
    ]


def two_sites(classes):
    return nn.Sequential(nn.Flatten(), nn.GELU(), nn.Linear(16, classes), nn.GELU())


def test_a_study_chooses_what_is_swapped_and_original_is_never_touched():
    model = ModelConfig(configure_model(two_sites).name, swap=SwapOptions(exclude=("3",)))
    for activation, kinds in {"elu": [nn.ELU, nn.GELU], "original": [nn.GELU] * 2}.items():
        assert [*map(type, build_model(model, 3, (1, 4, 4), activation)[1::2])] == kinds


@pytest.mark.parametrize("model", ["small_cnn", lambda activation: activation(3)])
def test_a_choice_of_sites_is_refused_where_nothing_is_swapped(model):
    with pytest.raises(InputError, match="include and exclude"):
        build_model(ModelConfig(model, swap=SwapOptions(include=("stem",))))
    with pytest.raises(InputError, match="no original to blend from"):
        build_model(ModelConfig(model, swap=SwapOptions(blend=True)))


def test_each_kind_of_model_is_described(build, tmp_path):
    def describe(name):
        model = configure_model(f"{tmp_path}/own.py:{name}")
        assert same_as_format_1(model, 3, (1, 4, 4))
        return " ".join(describe_own_model(model, configure("elu"), 3, torch.ones(2, 1, 4, 4)))

    assert "asks for 4 activations" in describe("asking")
    assert "With elu" in describe("plain")


@pytest.mark.parametrize(
    ("layer", "advised"),
    [
        (nn.Conv2d(1, 1, 5), True),
        (nn.MaxPool2d(8), True),
        (nn.LayerNorm([8, 8]), True),
        (lambda x: x.view(2, 64), True),
        (nn.Conv2d(3, 1, 1), False),
        (nn.Conv2d(1, 1, 1).double(), False),
        (lambda x: x.missing, False),
    ],
)
def test_only_an_error_of_size_gets_advice_on_the_size(layer, advised):
    with pytest.raises((RuntimeError, AttributeError)) as caught:
        layer(torch.zeros(2, 1, 4, 4))
    assert ("data.image_size" in size_hint(caught.value)) == advised
