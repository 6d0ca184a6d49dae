"""The arguments of a user's class or function, and the settings that they become."""

import inspect
import math
from collections.abc import Collection, Mapping
from inspect import Parameter

from reca_search.settings import Choice, Number, Required, Setting
from reca_search.user_code.sources import Target


def arguments_of(target: Target) -> dict[str, Parameter]:
    """Its named arguments. A function written in C, such as torch.tanh, takes only `input`."""
    kind = Parameter.POSITIONAL_OR_KEYWORD
    if schema := getattr(target, "schema", None) if not inspect.isclass(target) else None:
        # TorchScript keeps the signature of a scripted function.
        defaults = {a.name: a.default_value for a in schema.arguments if a.has_default_value()}
        names = [each.name for each in schema.arguments]
        return {n: Parameter(n, kind, default=defaults.get(n, Parameter.empty)) for n in names}
    try:
        found = inspect.signature(target).parameters
    except ValueError:
        return {"input": Parameter("input", kind)}
    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return {name: each for name, each in found.items() if each.kind not in variadic}


def settings_of(
    arguments: Mapping[str, Parameter], supplied: Collection[str], advice: str
) -> dict[str, Setting]:
    """A setting for each argument that we do not supply and that has a plain default, or none.

    `advice` says what else an argument without a default could be.
    """
    settings: dict[str, Setting] = {}
    for name, argument in arguments.items():
        default = argument.default
        if name in supplied:
            continue
        if default is argument.empty:
            settings[name] = Required(advice)
        elif isinstance(default, bool):
            settings[name] = Choice(default, (False, True))
        elif isinstance(default, int | float) and math.isfinite(default):
            whole = isinstance(default, int) and argument.annotation not in (float, "float")
            why = f"as its default is {default}, not {default}.0" if whole else ""
            settings[name] = Number(default, integer=whole, why=why)
        elif isinstance(default, str):
            settings[name] = Choice(default)
    return settings
