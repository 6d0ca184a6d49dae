"""The architectures and their settings. A built-in one is found without importing torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from reca_search.models.swap.options import SwapOptions
from reca_search.settings import Choice, Number, Scalar, Setting, match, resolve
from reca_search.user_code.arguments import arguments_of, settings_of
from reca_search.user_code.loading import as_reference, load
from reca_search.user_code.reference import CodeReference
from reca_search.user_code.sources import Target

WIDTH = Number(1.0, low=0, high=64, exclusive=True)


@dataclass(frozen=True)
class ModelConfig:
    """An architecture, registered or a user's, with a value for each of its settings."""

    name: str | CodeReference
    settings: Mapping[str, Scalar] = field(default_factory=dict)
    swap: SwapOptions = field(default_factory=SwapOptions)


@dataclass(frozen=True)
class Architecture:
    """A network and what can be set in it.

    `target` builds it, as `module:name` or a user's code, from `fixed` and the settings.
    """

    name: str
    target: str | CodeReference
    settings: Mapping[str, Setting] = field(default_factory=lambda: {"width": WIDTH})
    fixed: Mapping[str, Scalar] = field(default_factory=dict)

    @property
    def key(self) -> str | CodeReference:
        """What stands for it in a `ModelConfig`."""
        return self.target if isinstance(self.target, CodeReference) else self.name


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
GPT = Architecture(
    "gpt",
    "reca_search.models.transformer:refuse_images",
    {
        "layers": Number(4, 1, 256, integer=True),
        "heads": Number(4, 1, 256, integer=True),
        "width": Number(128, 1, 16_384, integer=True),
        "context": Number(64, 1, 65_536, integer=True),
    },
)
BUILT_IN_MODELS = {**ARCHITECTURES, GPT.name: GPT}  # those for images, and the language model
_OTHER_MODELS = "torchvision:NAME, timm:NAME, or your own as file.py:factory"


def model_label(key: str | CodeReference) -> str:
    """A registered name, or `file:factory`, since factories in different files share names."""
    return key if isinstance(key, str) else f"{PurePosixPath(key.file).stem}:{key.name}"


def find_architecture(given: str | CodeReference | Target) -> Architecture:
    """The registered architecture that a name spells, or the one that a user's code builds."""
    key = as_reference(given)
    if isinstance(key, str):
        return BUILT_IN_MODELS[match(key, BUILT_IN_MODELS, "model", _OTHER_MODELS)]
    if key.in_library:
        from reca_search.models.libraries.factory import register_factory  # which imports torch

        key = register_factory(key)
    supplied = ["classes", "num_classes", "input_shape", "activation"]
    advice = "For the data's own sizes, take `classes` or `num_classes`, and `input_shape`"
    settings = settings_of(arguments_of(load(key)), supplied, advice)
    return Architecture(model_label(key), key, settings)


def configure_model(given: str | CodeReference | Target, /, **settings: object) -> ModelConfig:
    """The architecture, with these settings checked and the defaults for the rest."""
    architecture = find_architecture(given)
    return ModelConfig(architecture.key, resolve(architecture.settings, settings))
