"""Makes a piece of a step cheap to launch on a GPU: fused by the compiler, and as a CUDA graph."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from reca_search.models.sites import Site


def _blocks(model: nn.Module) -> Iterator[nn.Module]:
    """The parts to compile. A network repeats its blocks, and each kind is compiled only once."""
    for child in model.children():
        if type(child) is nn.Sequential:
            yield from _blocks(child)
        elif any(isinstance(part, Site) for part in child.modules()):
            yield child


def _forward(module: nn.Module, /, *arguments: Any, **named: Any) -> Any:
    return type(module).forward(module, *arguments, **named)


@contextmanager
def compiling(model: nn.Module) -> Iterator[None]:
    """Meanwhile the model's blocks run compiled; or all of it, if it is a user's own.

    The compiled code takes the weights as arguments, so it serves this process's later trials too.
    """
    # Torch's own random numbers make dropout comparable with the eager step.
    forward = torch.compile(_forward, dynamic=False, options={"fallback_random": True})
    # Dynamo would silently stop compiling after eight kinds of block.
    unlimited = dict.fromkeys(("recompile_limit", "accumulated_recompile_limit"), 10**6)
    with ExitStack() as stack:
        stack.enter_context(torch._dynamo.config.patch(unlimited))
        for block in [*_blocks(model)] or [model]:
            if "forward" in vars(block):
                stack.callback(setattr, block, "forward", block.forward)
            else:
                stack.callback(delattr, block, "forward")
            block.forward = partial(forward, block)
        yield


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all captures, since the allocator keeps freed memory apart for each stream."""
    return torch.cuda.Stream(device)


@contextmanager
def _aside(device: torch.device) -> Iterator[torch.cuda.Stream]:
    """Run the block on the side stream, after all earlier work and before all later work."""
    main, side = torch.cuda.current_stream(device), _side_stream(device)
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            yield side
    finally:
        main.wait_stream(side)


@contextmanager
def _own_workspace() -> Iterator[None]:
    """Make cuBLAS allocate its workspace anew within the block, and keep it from later work.

    Otherwise all graphs of a stream use one workspace, which torch frees with any of them
    (pytorch issue 193402). Allocated during a capture, it belongs to that graph's memory pool.
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


def captured(work: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """`work` as a CUDA graph. Its result is overwritten by the next replay."""
    if device.type != "cuda":
        return work
    with _aside(device) as stream:
        work()  # compiling and tuning cannot be captured
        # Work that waits for the GPU must fail here: a failed capture is hard to undo.
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
        gc.collect()  # so that no earlier graph is destroyed during the capture
        graph = torch.cuda.CUDAGraph()
        with (
            _own_workspace(),
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            result = work()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay
