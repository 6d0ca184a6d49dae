"""Architectures that take their activation from a factory."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reca_search.models.build import build_model

__all__ = ["build_model"]


def __getattr__(name: str) -> Any:
    if name != "build_model":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Imported on first use, so that reading the registry does not import torch.
    from reca_search.models.build import build_model

    return build_model
