"""Applies a function to many files on every core.

Threads would not help, since small images are bound by Python. `multiprocessing` would run an
unguarded script again or fork a threaded notebook, and it leaves a tracker process behind. So each
worker is a fresh interpreter that writes to a pipe: the pipe bounds the memory, and breaks, ending
the worker, if its reader is killed.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from typing import TypeVar

from reca_search.errors import InputError, StudyError

T = TypeVar("T")

# Starting a worker takes as long as decoding this much; opening a file, as decoding that much.
BYTES_PER_WORKER = 16_000_000
BYTES_PER_FILE = 10_000


def map_files(function: Callable[[str], T], paths: Sequence[str]) -> Generator[T, None, None]:
    """`function` of each path, in order. Close the generator to stop early."""
    from reca_search.cores import usable_cores  # slow to import, and the workers do not need it

    work = sum(Path(path).stat().st_size + BYTES_PER_FILE for path in paths)
    count = min(usable_cores(), work // BYTES_PER_WORKER, len(paths))
    if count < 2:
        yield from map(function, paths)
        return
    with ExitStack() as stack:
        workers = [_start(stack) for _ in range(count)]
        for index, worker in enumerate(workers):
            assert worker.stdin
            with worker.stdin:
                pickle.dump((function, paths[index::count]), worker.stdin)
        for path, worker in zip(paths, cycle(workers)):
            assert worker.stdout
            try:
                result = pickle.load(worker.stdout)
            except (EOFError, pickle.UnpicklingError):
                raise StudyError(
                    f"the process that was reading {path} ended with status {worker.wait()}"
                ) from None
            if isinstance(result, InputError):
                raise result
            yield result


def _start(stack: ExitStack) -> "subprocess.Popen[bytes]":
    worker = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
    )
    stack.enter_context(worker)
    stack.callback(worker.kill)
    return worker


def _serve() -> None:
    function, paths = pickle.load(sys.stdin.buffer)
    try:
        for path in paths:
            pickle.dump(function(path), sys.stdout.buffer)
    except InputError as error:
        pickle.dump(error, sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
