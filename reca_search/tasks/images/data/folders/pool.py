"""Applies a function to many files on every core.

Threads would not help, since small images are bound by Python. joblib's pool, unlike that of
`multiprocessing`, neither runs an unguarded script again nor forks a threaded notebook.
"""

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

import psutil
from joblib.externals import loky

from reca_search import limits
from reca_search.errors import StudyError

T = TypeVar("T")

# Starting a worker takes as long as decoding this much; opening a file, as decoding that much.
BYTES_PER_WORKER = 16_000_000
BYTES_PER_FILE = 10_000
BYTES_PER_BATCH = 1_000_000

# After a kill, joblib's tracker frees the pool's semaphores and warns that it did. It is a process
# of its own, which takes its warning options from this list.
sys.warnoptions.append("ignore:resource_tracker::joblib.externals.loky.backend.resource_tracker")


def map_files(function: Callable[[str], T], paths: Sequence[str]) -> Generator[T, None, None]:
    """`function` of each path, in order. Close the generator to stop early."""
    work = sum(Path(path).stat().st_size + BYTES_PER_FILE for path in paths)
    count = min(limits.usable_cores(), work // BYTES_PER_WORKER, len(paths))
    if count < 2:
        yield from map(function, paths)
        return
    # With a safe path, a user's `random.py` in the working folder is not taken for Python's own.
    env = {"OPENBLAS_NUM_THREADS": "1", "PYTHONSAFEPATH": "1"}
    pool = loky.ProcessPoolExecutor(count, initializer=_end_with, initargs=(os.getpid(),), env=env)
    step = max(len(paths) * BYTES_PER_BATCH // work, 1)
    # Only a few batches ahead, so that a slow disk does not fill the memory with results.
    ahead: deque[Future[list[T]]] = deque()
    try:
        for start in range(0, len(paths), step):
            ahead.append(pool.submit(list, map(function, paths[start : start + step])))
            if len(ahead) > 2 * count:
                yield from ahead.popleft().result()
        for batch in ahead:
            yield from batch.result()
    except loky.BrokenProcessPool as error:
        raise StudyError(f"a process that was reading images ended: {error}") from None
    finally:
        pool.shutdown(kill_workers=True)


def _end_with(driver: int) -> None:
    """Leave Ctrl-C to the driver, and end this worker if the driver is killed."""

    def watch() -> None:
        while (parent := psutil.Process().parent()) and parent.pid == driver:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
