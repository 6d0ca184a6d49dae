"""Says in a few lines what a swap does."""

import re
from collections import defaultdict
from typing import Any

import torch

from reca_search.models.swap.call_sites import CallSite
from reca_search.models.swap.kinds import kind_of, lies_in
from reca_search.models.swap.selection import Selection
from reca_search.models.swap.trace import ActivationCall, tensors_in

_MOST_NAMES = 3


def describe_sites(selection: Selection, placed: list[CallSite]) -> list[str]:
    """A line for each kind of replaced activation and its axis, and for each kind that is kept."""
    replaced: dict[tuple[str, int | None], list[ActivationCall]] = defaultdict(list)
    for call in (site.calls[0] for site in placed):
        replaced[call.title, call.axis].append(call)
    lines = [
        f"Replaced: {_group(title, [call.module for call in calls])}; {_channels(axis, calls)}"
        for (title, axis), calls in replaced.items()
    ]

    kept: dict[tuple[str, str], list[str]] = defaultdict(list)
    unplaced = [(site.calls[0], "by placement") for site in selection.sites if site not in placed]
    for call, why in [*selection.kept, *unplaced]:
        kept[call.title, why].append(call.module)
    for name, module in selection.model.named_modules():
        whole = name in selection.kinds or not lies_in(name, selection.kinds)
        if whole and selection.kinds.get(name) != "rectifier" and kind_of(module):
            kept[type(module).__name__, "not a rectifier"].append(name)
    lines += [f"Kept: {_group(title, names)}; {why}" for (title, why), names in kept.items()]
    if selection.unreached:
        lines.append(f"Not reached by the example: {_names(selection.unreached)}")
    return lines


def describe_change(before: Any, after: Any) -> str:
    """How far two outputs of a model lie apart, relative to the first."""
    pairs = [
        (old.double(), new.double())
        for old, new in zip(tensors_in(before), tensors_in(after), strict=False)
        if old.is_floating_point()
    ]
    if any(old.shape != new.shape for old, new in pairs):
        return "the outputs on the example change their shape"
    distance = torch.tensor([(new - old).norm().item() for old, new in pairs]).norm()
    size = torch.tensor([old.norm().item() for old, _ in pairs]).norm()
    if not distance:
        return "the outputs on the example do not move"
    amount = f"{100 * distance / size:.3g}% of their norm" if size else f"{distance:.3g} from zero"
    return f"the outputs on the example move by {amount}"


def _group(title: str, names: list[str]) -> str:
    return f"{len(names)} {title} in {_names(names)}"


def _names(names: list[str]) -> str:
    """Names that differ only in their numbers become one pattern."""
    alike = defaultdict(set)
    for name in names:
        alike[re.sub(r"\d+", "*", name)].add(name or "the model's own code")
    shown = [pattern if len(each) > 1 else min(each) for pattern, each in alike.items()]
    return ", ".join(shown[:_MOST_NAMES]) + (" and others" if len(shown) > _MOST_NAMES else "")


def _channels(axis: int | None, calls: list[ActivationCall]) -> str:
    counts = [size for call in calls for size in call.shape[axis:][:1]]
    if axis is None or not counts:
        return "channel axis unknown"
    count = f"{min(counts)} to {max(counts)}" if min(counts) < max(counts) else str(counts[0])
    return f"{count} channels on {'the last axis' if axis == -1 else f'axis {axis}'}"
