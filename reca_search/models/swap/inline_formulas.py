"""Finds activations that are written inline, as `F.relu(x) ** 2` or `x * x.sigmoid()` are.

A formula is an elementwise function of one tensor. So whatever brings in a second tensor is not
one: a residual add, a dropout mask, a gate. Nor is scaling, by a number or by a layer's weights.
Each elementwise operation is repeated on a grid of numbers, which gives the formula's curve.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from reca_search.models.swap.operations import Operation

Place = tuple[str, str]  # a module's name, and the file and line

_GRID = torch.linspace(-10, 10, 81, dtype=torch.float64, device="cpu") ** 3
_MINUS_EIGHT, _ZERO, _EIGHT, _NEAR_ZERO = 32, 40, 48, slice(35, 46)
_EPSILON = 1e-3  # adding less than this only guards a division or a logarithm


@dataclass(frozen=True)
class _Term:
    """A tensor, as an elementwise function of an earlier one."""

    source: object = field(default_factory=object)  # stands for the earlier tensor
    curve: Tensor = _GRID  # with any rectifier taken as a straight line
    calls: frozenset[Any] = frozenset()  # the rectifiers in it
    is_formula: bool = False  # whether it does more than scale their output
    hand_written: Place | None = None  # of a formula without one that it comes from


class InlineFormulas:
    """Follows the formulas through one run.

    `locate` gives the running place, or None if it lies in a later layer than the given call.
    """

    def __init__(self, locate: Callable[[Any], Place | None]) -> None:
        self.hand_written: list[Place] = []  # rectifiers' curves that call no rectifier
        self._locate = locate
        self._terms = WeakIdKeyDictionary()
        self._places: dict[Any, Place | None] = {}
        self._used_as_is: set[Any] = set()
        self._used_in_formula: set[Any] = set()

    def place_of(self, call: Any) -> Place | None:
        """Where the formula around a call is written, if there is one."""
        # A norm squares its input too, but only for a mean, and goes on with the input itself.
        is_statistic = call in self._used_as_is and call not in self._used_in_formula
        return None if is_statistic else self._places.get(call)

    def note_rectifier(self, call: Any, x: Tensor, outputs: list[Tensor]) -> None:
        """`call` has rectified `x`, which is among the `outputs` if it did so in place."""
        term = self._term(x)
        self.note_use([x])
        if _is_straight(term.curve) and _is_shifted(term.curve):
            self._places[call] = self._locate(call)
            self._used_in_formula.add(call)
        for y in outputs:
            self._terms[y] = _Term(object() if term.calls else term.source, calls=frozenset([call]))

    def note_gate(self, x: Tensor, y: Tensor) -> None:
        """A module whose curve rises from 0 to 1 has made `y` of `x`."""
        term = self._term(x)
        self.note_use([x])
        self._terms[y] = _Term() if term.calls else _Term(term.source, term.curve.sigmoid())

    def note_use(self, tensors: list[Tensor], summarised: bool = False) -> None:
        """These tensors go on into the network, or into a statistic such as their mean."""
        for term in (self._term(x) for x in tensors if x.is_floating_point()):
            if not term.is_formula:
                self._used_as_is |= term.calls
            elif not summarised:
                self._used_in_formula |= term.calls

    def follow(self, operation: Operation, after_layer: bool) -> None:
        """Note what an operation outside any activation module does with its inputs."""
        pairs = zip(operation.inputs, operation.are_weights, strict=True)
        data = [x for x, is_weight in pairs if x.dim() and not is_weight]
        terms = [self._term(x) for x in data]
        carriers = terms if operation.is_elementwise or operation.is_layer else terms[:1]
        place = next((term.hand_written for term in carriers if term.hand_written), None)
        if len(terms) == 1 and operation.function.is_view:
            for y in operation.outputs:  # each a source of its own: one half may gate the other
                self._terms[y] = _Term(object(), _GRID, terms[0].calls, terms[0].is_formula, place)
            return
        term = None
        if operation.is_elementwise and len({each.source for each in terms}) == 1:
            term = self._continued(operation, data, place, after_layer)
        if term is None:
            self.note_use(data, operation.summarises)
        if place and operation.is_layer:  # unlike, say, a box's width that is kept positive
            self.hand_written.append(place)
        for y in operation.outputs:
            self._terms[y] = term or _Term(hand_written=None if operation.is_layer else place)

    def _continued(
        self, operation: Operation, data: list[Tensor], place: Place | None, after_layer: bool
    ) -> _Term | None:
        """The term after one more operation, or None if the formula ends before it."""
        terms = [self._term(x) for x in data]
        if any(x.is_floating_point() != self._term(x).curve.is_floating_point() for x in data):
            return None  # whole numbers or a mask, for which the grid cannot stand
        curve = _replay(operation, {x: self._term(x).curve for x in data})
        calls = frozenset(call for term in terms for call in term.calls)
        straight = _is_straight(curve)
        if not calls:
            if after_layer and _is_rectifier(curve):
                return _Term(terms[0].source, curve, hand_written=place or self._locate(None))
            return _Term(terms[0].source, curve, hand_written=place if straight else None)
        was_formula = any(term.is_formula for term in terms)
        if straight and not _is_shifted(curve) and len(calls) == 1 and not was_formula:
            return _Term(terms[0].source, curve, calls)
        places = {call: at for call in calls if (at := self._locate(call))}
        if not places or operation.name == "sigmoid":  # which makes an output or a gate
            return None
        self._places = places | self._places
        return _Term(terms[0].source, curve, frozenset(places), is_formula=True)

    def _term(self, x: Tensor) -> _Term:
        term: _Term = self._terms.setdefault(x, _Term())
        return term


def _replay(operation: Operation, curves: dict[Tensor, Tensor]) -> Tensor:
    """The operation on its inputs' curves. A weight scales by 1 and shifts by 0."""

    def stand_in(x: Tensor) -> Tensor:
        if x in curves:
            return curves[x].clone()
        is_bound = not x.dim() and operation.name not in ("add", "sub", "rsub")
        value = 1 if operation.name in ("mul", "div") else x.item() if is_bound else 0
        return torch.full_like(_GRID, value, dtype=dtype_for(x))

    def dtype_for(x: Tensor) -> torch.dtype:
        return _GRID.dtype if x.is_floating_point() else x.dtype

    args = tree_map_only(Tensor, stand_in, operation.args)
    options = {k: v for k, v in operation.kwargs.items() if k not in ("device", "dtype", "out")}
    try:
        return operation.function(*args, **options).to(dtype_for(operation.outputs[0]))
    except Exception:  # it gives several tensors, say, and so is no activation
        return _GRID


def _is_straight(curve: Tensor, part: slice = slice(None)) -> bool:
    slopes = curve[part].to(_GRID.dtype).diff() / _GRID[part].diff()
    return torch.allclose(slopes, slopes[0])


def _is_shifted(curve: Tensor) -> bool:
    return abs(curve[_ZERO].item()) > _EPSILON


def _is_rectifier(curve: Tensor) -> bool:
    """Exactly 0 at 0, unlike `clamp(min=1e-6)`; and above 1 on one side only, unlike a gate."""
    low, zero, high = map(abs, curve[[_MINUS_EIGHT, _ZERO, _EIGHT]].tolist())
    one_sided = zero == 0 and high > max(2 * low, 1) and bool(curve.isfinite().all())
    return one_sided and not _is_straight(curve, _NEAR_ZERO)
