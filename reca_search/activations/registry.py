"""The activation families and their settings. Only a user's own family makes this import torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from reca_search.activations.signature import (
    CHANNELS,
    channel_arguments,
    is_function_of_input,
    supplied_arguments,
)
from reca_search.settings import Choice, Number, Required, Scalar, Setting, match, resolve
from reca_search.user_code.arguments import arguments_of, settings_of
from reca_search.user_code.loading import as_reference, load
from reca_search.user_code.reference import CodeReference
from reca_search.user_code.sources import Target

PLACEMENT = Choice("all", ("all", "early", "late"))
GRANULARITY = Choice("channel", ("layer", "channel", "neuron"))
WIDTH = Choice("matched", ("matched", "full"))
L2 = Number(0.0, low=0)
SHARED = "shared"
# That of an Adam for the family's own parameters. If shared, the weights' optimizer trains them.
LEARNING_RATE = Number(SHARED, low=0, exclusive=True)
FLAG = (False, True)
GATED = Choice(False, FLAG)
ORIGINAL = "original"


@dataclass(frozen=True)
class ActivationConfig:
    """A family, registered or a user's, with a value for each of its settings.

    Read the six settings that are ours through the properties: in `settings`, one of their names
    may stand for an argument of a user's class.
    """

    family: str | CodeReference
    settings: Mapping[str, Scalar] = field(default_factory=dict)

    @property
    def placement(self) -> str:
        return str(self._ours("placement", "all"))

    @property
    def granularity(self) -> str:
        """`layer` unless the module depends on its site's channels or shape."""
        sized = find_family(self.family).is_sized or CHANNELS in self.settings.values()
        return str(self._ours("granularity", "channel" if sized else "layer"))

    @property
    def l2(self) -> float:
        return float(self._ours("l2", 0.0))

    @property
    def learning_rate(self) -> float | None:
        """That of the family's own parameters, or None if they share the weights' optimizer."""
        rate = self._ours("learning_rate", SHARED)
        return None if rate == SHARED else float(rate)

    @property
    def matches_width(self) -> bool:
        """Whether the network is narrowed to ReLU's parameter count."""
        return find_family(self.family).widens and self._ours("width", "matched") == "matched"

    @property
    def gated(self) -> bool:
        """Whether, in a transformer's MLP, its output multiplies a second projection."""
        return bool(self._ours("gated", False))

    def is_placed(self, early: bool) -> bool:
        """Whether it goes into the early part of a network, or else into the late one."""
        return self.placement in ("all", "early" if early else "late")

    def without_gate(self) -> "ActivationConfig":
        """The function alone, for a model that supplies the gate."""
        if not self.gated:
            return self
        family = _UNGATED.get(str(self.family), self.family)
        return ActivationConfig(family, {**self.settings, "gated": False})

    def _ours(self, name: str, otherwise: Scalar) -> Scalar:
        family = find_family(self.family)
        if name in family.user_arguments or name not in family.settings:
            return otherwise
        return resolve(family.settings, self.settings)[name]


@dataclass(frozen=True)
class Family:
    """An activation function and what can be set in it.

    `target` is its class, as `module:Class`, or a user's code. One that `widens` has several
    outputs for each channel. `user_arguments` are the settings that only a user's code reads.
    """

    name: str
    target: str | CodeReference
    own_settings: Mapping[str, Setting] = field(default_factory=dict)
    widens: bool = False
    user_arguments: frozenset[str] = frozenset()
    is_sized: bool = False  # whether a user's code takes `shape` or a number of channels

    @property
    def key(self) -> str | CodeReference:
        """What stands for it in an `ActivationConfig`."""
        return self.target if isinstance(self.target, CodeReference) else self.name

    @property
    def settings(self) -> dict[str, Setting]:
        settings = dict(self.own_settings)
        if "l2" in settings:  # so it may have parameters
            settings.setdefault("learning_rate", LEARNING_RATE)
        if self.key != ORIGINAL:
            settings.setdefault("placement", PLACEMENT)
            settings.setdefault("gated", GATED)
        return settings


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
        Family(
            "rrelu",
            "reca_search.activations.reflected:ReflectedReLU",
            {"width": WIDTH},
            widens=True,
        ),
        Family(
            "crelu",
            "reca_search.activations.reflected:ConcatenatedReLU",
            {"width": WIDTH},
            widens=True,
        ),
        Family("relu", "torch.nn:ReLU"),
        Family(
            "prelu",
            "reca_search.activations.prelu:PReLU",
            {"slope": Number(0.25), "granularity": GRANULARITY, "l2": L2},
        ),
        Family("swish", "torch.nn:SiLU"),
        Family(
            "parametric_swish",
            "reca_search.activations.swish:ParametricSwish",
            {"beta": Number(1.0), "granularity": GRANULARITY, "l2": L2},
        ),
        Family("leaky_relu", "torch.nn:LeakyReLU", {"negative_slope": Number(0.01)}),
        Family("elu", "torch.nn:ELU", {"alpha": Number(1.0, low=0, exclusive=True)}),
        Family("selu", "torch.nn:SELU"),
        Family("sigmoid", "torch.nn:Sigmoid"),
        Family("tanh", "torch.nn:Tanh"),
        Family("gelu", "torch.nn:GELU"),
        Family("mish", "torch.nn:Mish"),
        # The model's own activations. A site that names none has ReLU.
        Family(ORIGINAL, "torch.nn:ReLU"),
    )
}
_UNGATED = {"swiglu": "swish", "geglu": "gelu", "reglu": "relu"}  # Shazeer (2020)
# `FAMILIES` suit any network, and the others a transformer. Along a ResNet's shortcuts, squared
# ReLU would square its own outputs until they overflow.
BUILT_IN_FAMILIES = {
    **FAMILIES,
    "relu2": Family("relu2", "reca_search.activations.squared:SquaredReLU"),
    **{
        name: Family(name, FAMILIES[ungated].target, {"gated": Choice(True, (True,))})
        for name, ungated in _UNGATED.items()
    },
}
ALIASES = {
    "silu": "swish",
    "reflected_relu": "rrelu",
    "concatenated_relu": "crelu",
    "squared_relu": "relu2",
}


def find_family(given: str | CodeReference | Target) -> Family:
    """The registered family that a name spells, or the one that a user's code defines."""
    key = as_reference(given)
    if isinstance(key, str):
        known = match(
            key, [*BUILT_IN_FAMILIES, *ALIASES], "activation", "your own as file.py:Class"
        )
        return BUILT_IN_FAMILIES[ALIASES.get(known, known)]
    target = load(key)
    arguments = arguments_of(target)
    advice = f"The value `{CHANNELS}` stands for each site's number of channels"
    settings = settings_of(arguments, supplied_arguments(target), advice)
    if isinstance(settings.get("width"), Required) and not is_function_of_input(target):
        settings["width"] = Required(default=CHANNELS)  # as in ACON, unless the study gives one
    theirs = frozenset(settings)
    widens = getattr(target, "expansion", 1) > 1
    if "shape" in arguments:
        settings.setdefault("granularity", GRANULARITY)
    if widens:
        settings.setdefault("width", WIDTH)
    settings.setdefault("l2", L2)
    is_sized = "shape" in arguments or bool(channel_arguments(target))
    return Family(key.name, key, settings, widens, theirs, is_sized)


def configure(given: str | CodeReference | Target, /, **settings: object) -> ActivationConfig:
    """The family, with these settings checked and the defaults for the rest."""
    family = find_family(given)
    return ActivationConfig(family.key, resolve(family.settings, settings))
