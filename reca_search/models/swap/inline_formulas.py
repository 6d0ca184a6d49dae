"""Finds rectifiers that are only a part of an inline formula, as in `F.relu(x) ** 2`.

A formula is an elementwise function of one tensor. So whatever brings in a second tensor is not
one: a residual add, a dropout mask, a gate. Nor is scaling, by a number or by a layer's weights.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from reca_search.models.swap.operations import Operation

Rectifier = TypeVar("Rectifier", bound=Hashable)

_EPSILON = 1e-3  # adding less than this only guards a division or a logarithm


@dataclass(frozen=True)
class _Term(Generic[Rectifier]):
    """A tensor, as an elementwise function of an earlier one."""

    source: object = field(default_factory=object)  # stands for the earlier tensor
    rectifier: Rectifier | None = None  # the call whose output this is, at most scaled
    curved: bool = False  # by something other than a rectifier
    shifted: bool = False  # by a number


class InlineFormulas(Generic[Rectifier]):
    """Follows each rectifier's output through one run.

    `locate` gives the line that is running, or None if it lies in a later layer than the call.
    """

    def __init__(self, locate: Callable[[Rectifier], str | None]) -> None:
        self._locate = locate
        self._terms = WeakIdKeyDictionary()
        self._shifted: dict[Rectifier, str | None] = {}
        self._continued: dict[Rectifier, str] = {}
        self._used_as_is: set[Rectifier | None] = set()

    def line_of(self, call: Rectifier) -> str | None:
        """Where the formula around a call is written, if there is one."""
        # A norm squares its input too, but also uses it as it is.
        continued = None if call in self._used_as_is else self._continued.get(call)
        return self._shifted.get(call) or continued

    def note_rectifier(self, call: Rectifier, x: Tensor, outputs: list[Tensor]) -> None:
        """`call` has rectified `x`, which is among the `outputs` if it did so in place."""
        term = self._term(x)
        self.note_use([x])
        if term.shifted:
            self._shifted[call] = self._locate(call)
        source = term.source if term.rectifier is None else object()
        for y in outputs:
            self._terms[y] = _Term(source, call)

    def note_use(self, tensors: list[Tensor]) -> None:
        """These tensors go on into the network as they are."""
        self._used_as_is.update(self._term(x).rectifier for x in tensors)

    def follow(self, operation: Operation) -> None:
        """Note what an operation outside any activation module does with its inputs."""
        pairs = zip(operation.inputs, operation.are_weights, strict=True)
        data = [x for x, is_weight in pairs if x.dim() and not is_weight]
        terms = [self._term(x) for x in data]
        term: _Term[Rectifier] | None = None
        if len(terms) == 1 and operation.function.is_view:
            for y in operation.outputs:  # each a source of its own: one half may gate the other
                self._terms[y] = _Term(rectifier=terms[0].rectifier)
            return
        if not operation.is_elementwise or len({each.source for each in terms}) != 1:
            self.note_use(data)
        elif len(terms) == 1 and _only_scales(operation, data[0]):
            term = terms[0]
        elif _is_residual(operation, terms):
            self.note_use(data)
        else:
            for call in {each.rectifier for each in terms}:
                # A sigmoid makes an output or a gate of what it is given.
                if call is not None and operation.name != "sigmoid" and (at := self._locate(call)):
                    self._continued.setdefault(call, at)
            shifted = len(terms) == 1 and operation.name in ("add", "sub", "rsub")
            term = replace(terms[0], rectifier=None, curved=True, shifted=shifted)
        for y in operation.outputs:
            self._terms[y] = term or _Term()

    def _term(self, x: Tensor) -> _Term[Rectifier]:
        term: _Term[Rectifier] = self._terms.setdefault(x, _Term())
        return term


def _only_scales(operation: Operation, x: Tensor) -> bool:
    """Or adds a bias, or copies."""
    if operation.name in ("add", "sub", "rsub"):
        return not any(isinstance(a, int | float) and abs(a) > _EPSILON for a in operation.args[:2])
    if operation.name == "div":
        return operation.args[0] is x
    return operation.name in ("mul", "addcmul", "neg", "clone", "to_copy", "detach")


def _is_residual(operation: Operation, terms: list[_Term[Rectifier]]) -> bool:
    """As in `x + F.relu(x)`."""
    rectifiers = {term.rectifier for term in terms} - {None}
    straight = not any(term.curved for term in terms)
    return operation.name == "add" and len(terms) == 2 and len(rectifiers) < 2 and straight
