"""What the arguments of a user's activation mean. Only telling a function's kind imports torch."""

import inspect
import re
from contextlib import suppress

from reca_search.user_code.arguments import arguments_of
from reca_search.user_code.process_state import preserved_process_state
from reca_search.user_code.sources import Target

CHANNELS = "channels"  # as the value of an argument that has no default
_CHANNEL_COUNT = re.compile(
    r"((n|num|in|input|out|output|hidden|embed)_?)?(c|ch|chs|chans?|channels?|features|planes|units|dim)(_?in)?"
    r"|c1|channel_(num|count)|d_model|hidden_size|num_parameters",
    re.IGNORECASE,
)


def channel_arguments(target: Target) -> list[str]:
    """The arguments that have no default and are named like a number of channels."""
    return [name for name in _required(target) if _CHANNEL_COUNT.fullmatch(name)]


def supplied_arguments(target: Target) -> list[str]:
    """The arguments that the site decides, and that are therefore no settings."""
    first = _required(target)[:1] if is_function_of_input(target) else []
    return [*first, "shape", "channel_dim", *channel_arguments(target)]


def is_function_of_input(target: Target) -> bool:
    """Whether it is called with a tensor, as torch.tanh is, and not to make a module."""
    required = _required(target)
    if inspect.isclass(target) or not required:
        return False
    if required[0] in ("x", "input"):
        return True
    if required[0] in ("shape", "channel_dim", *channel_arguments(target)):
        return False
    from torch import nn

    # Only a call tells `def swish(z)` from `def make_swish(beta)`.
    with suppress(Exception), preserved_process_state():
        return not isinstance(target(**dict.fromkeys(required, 1)), nn.Module)
    return True


def _required(target: Target) -> list[str]:
    return [name for name, each in arguments_of(target).items() if each.default is each.empty]
