"""Tells apart a GPU's failures, which torch raises under many types."""

import re
from collections.abc import Iterator

import torch

# As CUDA, Triton, cuBLAS and cuDNN word it. The last is a card that admits one process only.
_NO_ROOM = re.compile(r"out of memory|_ALLOC(ATION)?_FAILED|busy or unavailable")


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """The compiler wraps the errors that it meets."""
    while error:
        yield error
        error = error.__cause__ or getattr(error, "inner_exception", None)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the card had no room, so that the run may succeed with fewer beside it."""
    return any(
        isinstance(each, torch.OutOfMemoryError)
        or (isinstance(each, RuntimeError) and _NO_ROOM.search(str(each)))
        for each in _with_causes(error)
    )


def is_gpu_fault(error: BaseException) -> bool:
    """Whether CUDA itself failed, as on an illegal address. Only a new process recovers."""
    if is_out_of_memory(error):
        return False
    if any(isinstance(each, torch.AcceleratorError) for each in _with_causes(error)):
        return True
    # cuBLAS, cuDNN and Triton report a fault as a plain RuntimeError, but every later call fails.
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
