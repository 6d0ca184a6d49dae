"""The architectures and their settings. Only a user's own model makes this import torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from reca_search import plugins
from reca_search.settings import Choice, Number, Scalar, Setting, match, resolve

WIDTH = Number(1.0, low=0, high=64, exclusive=True)


@dataclass(frozen=True)
class ModelConfig:
    """An architecture, by name or as `file.py:factory`, with a value for each of its settings."""

    name: str
    settings: Mapping[str, Scalar] = field(default_factory=dict)


@dataclass(frozen=True)
class Architecture:
    """A network and what can be set in it.

    `target` builds it, as `module:name` or `file.py:factory`, from `fixed` and the settings.
    """

    name: str
    target: str
    settings: Mapping[str, Setting] = field(default_factory=lambda: {"width": WIDTH})
    fixed: Mapping[str, Scalar] = field(default_factory=dict)


_RESNET = "reca_search.models.vision.resnet:ResNet"
_WRN = "reca_search.models.vision.wide_resnet:WideResNet"
_DENSENET = "reca_search.models.vision.densenet:DenseNet"

ARCHITECTURES = {
    architecture.name: architecture
    for architecture in (
        Architecture("small_cnn", "reca_search.models.vision.small_cnn:SmallCNN"),
        Architecture(
            "resnet", _RESNET, {"depth": Choice(20, (*range(8, 111, 6),)), "width": WIDTH}
        ),
        Architecture("resnet20", _RESNET, fixed={"depth": 20}),
        Architecture("resnet32", _RESNET, fixed={"depth": 32}),
        Architecture("resnet56", _RESNET, fixed={"depth": 56}),
        Architecture(
            "wrn",
            _WRN,
            {
                "depth": Choice(16, (*range(10, 53, 6),)),
                "width": Number(8.0, low=0, high=64, exclusive=True),
            },
        ),
        Architecture("wrn16_8", _WRN, {}, {"depth": 16, "width": 8.0}),
        Architecture("densenet121", _DENSENET, fixed={"bottleneck": False}),
        Architecture("densenet121_bc", _DENSENET, fixed={"bottleneck": True}),
        Architecture("mobilenet_v3_small", "reca_search.models.vision.mobilenet:MobileNetV3Small"),
    )
}


def model_label(name: str) -> str:
    """A registered name, or `file:factory`, since factories in different files share names."""
    if not plugins.is_reference(name):
        return name
    file, factory = plugins.split(name)
    return f"{file.stem}:{factory}"


def find_architecture(name: str) -> Architecture:
    """The registered architecture that `name` spells, or the user's own from `file.py:factory`."""
    if not plugins.is_reference(name):
        return ARCHITECTURES[match(name, ARCHITECTURES, "model", "your own as file.py:factory")]
    supplied = ["classes", "num_classes", "input_shape", "activation"]
    advice = "For the data's own sizes, take `classes` or `num_classes`, and `input_shape`"
    settings = plugins.settings_of(plugins.load(name), supplied, advice)
    return Architecture(model_label(name), name, settings)


def configure_model(name: str, /, **settings: object) -> ModelConfig:
    """The architecture that `name` spells, with these settings checked and the other defaults."""
    architecture = find_architecture(name)
    known_as = name if plugins.is_reference(name) else architecture.name
    return ModelConfig(known_as, resolve(architecture.settings, settings))
