"""Find the best activation function for a network, and test whether it really beats ReLU."""

import pkgutil
from typing import TYPE_CHECKING, Any

from reca_search.errors import InputError, StudyError

if TYPE_CHECKING:
    from reca_search.analysis.compare import compare
    from reca_search.analysis.results import Results, load
    from reca_search.api import run
    from reca_search.models.swap.replace import swap
    from reca_search.tasks.loading import load_model

__all__ = ["InputError", "Results", "StudyError", "compare", "load", "load_model", "run", "swap"]

# Imported on first use, so that each part needs only its own libraries.
_HOMES = {
    "Results": "analysis.results",
    "compare": "analysis.compare",
    "load": "analysis.results",
    "load_model": "tasks.loading",
    "run": "api",
    "swap": "models.swap.replace",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_HOMES[name]}:{name}")


def __dir__() -> list[str]:
    return __all__
