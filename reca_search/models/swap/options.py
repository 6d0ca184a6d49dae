"""Which activations of a model are replaced, and on which axis. Nothing here imports torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SwapOptions:
    """`include` and `exclude` hold module names. A `channel_dim` of None is found by tracing."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    channel_dim: int | None = None
    blend: bool = False  # whether each new activation starts as the one that it replaces
    # Weights that format 1 stored fit only the sites and axes that its rules chose.
    format_1_rules: bool = False
