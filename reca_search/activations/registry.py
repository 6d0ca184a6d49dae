"""The activation families and their settings. Only a user's own family makes this import torch."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field

from reca_search import plugins
from reca_search.settings import Choice, Number, Scalar, Setting, match, resolve

PLACEMENT = Choice("all", ("all", "early", "late"))
GRANULARITY = Choice("channel", ("layer", "channel", "neuron"))
WIDTH = Choice("matched", ("matched", "full"))
FLAG = (False, True)


@dataclass(frozen=True)
class ActivationConfig:
    """A family, by name or as `file.py:Class`, with a value for each of its settings."""

    family: str
    settings: Mapping[str, Scalar] = field(default_factory=dict)


@dataclass(frozen=True)
class Family:
    """An activation function and what can be set in it.

    `target` is its class, as `module:Class` or `file.py:Class`. `placement`, `width`,
    `granularity` and `l2` are read by the model and the trainer; the class gets the other settings.
    """

    name: str
    target: str
    own_settings: Mapping[str, Setting] = field(default_factory=dict)

    @property
    def settings(self) -> dict[str, Setting]:
        return {**self.own_settings, "placement": PLACEMENT}


FAMILIES = {
    family.name: family
    for family in (
        Family(
            "reca",
            "reca_search.activations.reca:ReCA",
            {
                "alpha": Number(0.5, low=0, exclusive=True),
                "beta": Number(0.05, low=0),
                "delta": Number(0.05, low=0),
                "granularity": GRANULARITY,
                "l2": Number(1e-7, low=0),
                "terms": Choice("both", ("both", "tanh", "sigmoid")),
                "frozen": Choice(False, FLAG),
            },
        ),
        Family("rrelu", "reca_search.activations.reflected:ReflectedReLU", {"width": WIDTH}),
        Family("crelu", "reca_search.activations.reflected:ConcatenatedReLU", {"width": WIDTH}),
        Family("relu", "torch.nn:ReLU"),
        Family(
            "prelu",
            "reca_search.activations.prelu:PReLU",
            {"slope": Number(0.25), "granularity": GRANULARITY, "l2": Number(0.0, low=0)},
        ),
        Family("swish", "torch.nn:SiLU"),
        Family(
            "parametric_swish",
            "reca_search.activations.swish:ParametricSwish",
            {"beta": Number(1.0), "granularity": GRANULARITY, "l2": Number(0.0, low=0)},
        ),
        Family("leaky_relu", "torch.nn:LeakyReLU", {"negative_slope": Number(0.01)}),
        Family("elu", "torch.nn:ELU", {"alpha": Number(1.0, low=0, exclusive=True)}),
        Family("selu", "torch.nn:SELU"),
        Family("sigmoid", "torch.nn:Sigmoid"),
        Family("tanh", "torch.nn:Tanh"),
        Family("gelu", "torch.nn:GELU"),
        Family("mish", "torch.nn:Mish"),
    )
}
ALIASES = {"silu": "swish", "reflected_relu": "rrelu", "concatenated_relu": "crelu"}


def find_family(name: str) -> Family:
    """The registered family that `name` spells, or the user's own from `file.py:Class`."""
    if not plugins.is_reference(name):
        known = match(name, [*FAMILIES, *ALIASES], "activation", "your own as file.py:Class")
        return FAMILIES[ALIASES.get(known, known)]
    target = plugins.load(name)
    advice = (
        "To size its parameters, take `shape`. "
        "A function of the input goes in the `forward` of a torch.nn.Module"
    )
    settings = plugins.settings_of(target, ["shape", "channel_dim"], advice)
    if "shape" in inspect.signature(target).parameters:
        settings["granularity"] = GRANULARITY
    if getattr(target, "expansion", 1) > 1:
        settings["width"] = WIDTH
    return Family(plugins.split(name)[1], name, {**settings, "l2": Number(0.0, low=0)})


def configure(name: str, /, **settings: object) -> ActivationConfig:
    """The family that `name` spells, with these settings checked and the defaults for the rest."""
    family = find_family(name)
    known_as = name if plugins.is_reference(name) else family.name
    return ActivationConfig(known_as, resolve(family.settings, settings))
