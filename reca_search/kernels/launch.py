"""How CPU kernels are compiled, spread over threads and chosen over the plain definitions."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from types import FunctionType
from typing import Any

import numba
import torch
from torch import Tensor
from torch.autograd import forward_ad

from reca_search.kernels.caching import CheckedCache

# Fewer elements than this are not worth waking another thread for.
_GRAIN = 32_768
_switched_off = ContextVar("switched_off", default=False)
_workqueue = threading.Lock()


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a piece of a kernel. It allocates nothing, so it needs no reference counts."""
    options: Any = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.jit(function, forceinline=True, error_model="numpy", **options)


class Kernel:
    """A function `f(parts, ...)` that loops over `numba.prange(parts)`, compiled on first use."""

    def __init__(self, function: Callable[..., None]) -> None:
        # The threaded form is slower to compile, and Numba's cache tells the two apart by name.
        twin = FunctionType(function.__code__, function.__globals__)
        twin.__qualname__ = f"{function.__qualname__}_threaded"
        options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        jit: Any = numba.jit
        self._serial = jit(function, **options)
        self._threaded = jit(twin, parallel=True, **options)
        with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
            self._serial._cache = CheckedCache(function)
            self._threaded._cache = CheckedCache(twin)

    def __call__(self, parts: int, *arguments: Any) -> None:
        if parts == 1:
            self._serial(parts, *arguments)
            return
        threads = torch.get_num_threads()
        numba.set_num_threads(min(parts, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        # Without the system's OpenMP, Numba uses its own pool, which aborts on a second caller.
        with _workqueue if numba.threading_layer() == "workqueue" else nullcontext():
            self._threaded(parts, *arguments)
        # Numba and torch share one OpenMP runtime, whose thread count Numba sets when it starts.
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)


def parts_for(elements: int) -> int:
    """How many of torch's threads to give a tensor of this size."""
    return max(1, min(torch.get_num_threads(), elements // _GRAIN))


@contextmanager
def without_kernels() -> Iterator[None]:
    """Within the block, everything is computed by its plain definition in torch operations."""
    token = _switched_off.set(True)
    try:
        yield
    finally:
        _switched_off.reset(token)


def kernels_serve(*tensors: Tensor | None) -> bool:
    """Whether these are ordinary float32 CPU tensors, with nothing tracing or transforming them."""
    return not (
        torch.compiler.is_compiling()
        or _switched_off.get()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or forward_ad._current_level >= 0
    ) and all(
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.is_cpu
        and tensor.dtype == torch.float32
        and not tensor.is_nested
        and torch._C._has_storage(tensor)
        and tensor.numel() > 0
        for tensor in tensors
        if tensor is not None
    )
