"""What a library must say about one of its networks."""

import difflib
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple, Protocol

from reca_search.errors import InputError
from reca_search.settings import quoted, spelling

if TYPE_CHECKING:
    from torch import Tensor, nn

Weights = dict[str, "Tensor"]  # a `state_dict`


class Preprocessing(NamedTuple):
    """The images on which weights were trained: their side, and their normalisation from [0, 1]."""

    side: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


class LibraryNetwork(Protocol):
    name: str  # as the library spells it
    preprocessing: Preprocessing | None  # None if it has no pretrained weights

    def download(self) -> "nn.Module":
        """The network as it was published, through the library's own client and cache."""

    def build(self, classes: int, shape: tuple[int, ...], weights: Weights | None) -> "nn.Module":
        """The network with a new head, and the `weights` of `download` or else random ones."""


def match_name(name: str, known: Collection[str], library: str) -> str:
    """The known name that `name` spells. There are too many to list in an error."""
    spellings = {spelling(each): each for each in known}
    if name in known or spelling(name) in spellings:
        return name if name in known else spellings[spelling(name)]
    near = [spellings[each] for each in difflib.get_close_matches(spelling(name), spellings)]
    hint = f" (did you mean {' or '.join(near)}?)" if near else ""
    raise InputError(f"{library} has no classifier named {quoted(name)}{hint}")
