"""The settings of torch that hold for a whole process, which a user's code may change.

Torch is imported only once that code is about to run.
"""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any

_BACKEND_FLAGS = {
    "cudnn": ["enabled", "benchmark", "deterministic"],
    "mkldnn": ["enabled", "deterministic"],
    "opt_einsum": ["enabled"],
    "cuda.matmul": [
        "allow_fp16_accumulation",
        "allow_fp16_reduced_precision_reduction",
        "allow_bf16_reduced_precision_reduction",
    ],
}
# Each has an `fp32_precision`, and inherits that of those before it.
_PRECISIONS = ["", "cudnn", "cudnn.conv", "cudnn.rnn", "cuda.matmul"]
_PRECISIONS += [f"mkldnn.{operation}" for operation in ("matmul", "conv", "rnn")]


@contextmanager
def preserved_process_state() -> Iterator[None]:
    """Undo what the block does to torch's settings, global hooks, threads and random numbers."""
    import numpy as np
    import torch

    switches = [(get, put, _read(get)) for get, put in _switches(torch)]
    states = random.getstate(), np.random.get_state()
    hooks = [
        (table, {*table})
        for module in ("torch.nn.modules.module", "torch.optim.optimizer")
        for name, table in vars(sys.modules[module]).items()
        if name.startswith("_global_") and isinstance(table, dict)
    ]
    with torch.random.fork_rng(devices=[]):
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
            for get, put, value in switches:
                if value is not RuntimeError and _read(get) != value:
                    put(value)
            for table, keys in hooks:
                for key in table.keys() - keys:
                    # Our own hook, which keeps bounds, may have been imported since.
                    if not str(getattr(table[key], "__module__", "")).startswith("reca_search."):
                        del table[key]


@contextmanager
def seeded_process_state(seed: int) -> Iterator[None]:
    """As `preserved_process_state`, with torch's, numpy's and Python's random numbers seeded."""
    import numpy as np
    import torch

    with preserved_process_state():
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        yield


def _read(get: Callable[[], object]) -> object:
    try:
        return get()
    except RuntimeError:
        return RuntimeError  # torch's older switches for TF32 have no value once a newer one is set


def _switches(torch: Any) -> Iterator[tuple[Callable[[], Any], Callable[[Any], object]]]:
    """Each setting's getter and setter, in an order in which they can be put back."""

    def attribute(path: str, name: str) -> tuple[Callable[[], Any], Callable[[Any], object]]:
        owner = attrgetter(path)(torch)
        return partial(getattr, owner, name), partial(setattr, owner, name)

    def default_device() -> object:
        """Unlike `get_default_device`, this ignores a caller's `with torch.device(...)`."""
        context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        return context and context.device

    yield torch.get_default_dtype, torch.set_default_dtype
    yield default_device, torch.set_default_device
    yield torch.get_num_threads, torch.set_num_threads
    yield torch.is_grad_enabled, torch.set_grad_enabled
    yield torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode
    yield (
        lambda: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
        lambda both: torch.set_anomaly_enabled(*both),
    )
    # There is no getter: half of the least normal float is zero if denormals are flushed.
    yield lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal
    autocast = [(torch.is_autocast_enabled, torch.set_autocast_enabled)]
    autocast += [(torch.get_autocast_dtype, torch.set_autocast_dtype)]
    for device in ("cpu", "cuda"):
        for get, put in autocast:
            yield partial(get, device), partial(put, device)
    for backend, names in _BACKEND_FLAGS.items():
        yield from (attribute(f"backends.{backend}", name) for name in names)
    for kind in ("flash", "mem_efficient", "math", "cudnn"):
        cuda = torch.backends.cuda
        yield getattr(cuda, f"{kind}_sdp_enabled"), getattr(cuda, f"enable_{kind}_sdp")
    yield torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled
    yield torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
    yield attribute("backends.cudnn", "allow_tf32")
    for backend in _PRECISIONS:
        yield attribute(f"backends.{backend}".rstrip("."), "fp32_precision")
    yield attribute("nn.modules.module", "_global_is_full_backward_hook")
