"""The one tensor that is trained on, out of whatever a model returns."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from reca_search.errors import InputError


def main_output(result: Any) -> Tensor:
    """A tensor itself; else what is named `logits` or `out`; else the first output."""
    if isinstance(result, Tensor):
        return result
    is_mapping = isinstance(result, Mapping)
    for name in ("logits", "out"):
        named = result.get(name) if is_mapping else None
        if named is None:
            named = getattr(result, name, None)
        if named is not None:
            return main_output(named)
    if isinstance(result, (Mapping, tuple, list)):
        for output in result.values() if isinstance(result, Mapping) else result:
            # A loss, which some models return first, has no batch axis.
            if output is not None and not (isinstance(output, Tensor) and output.dim() == 0):
                return main_output(output)
    raise InputError(
        f"the model gives a {type(result).__name__}; expected a tensor, a tuple, list or dict that "
        "begins with one, or an object with `logits`"
    )
