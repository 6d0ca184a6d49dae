"""Holds back Ctrl-C and SIGTERM from code that cannot be left halfway."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal that arrives during the block is raised at its end."""
    in_main = threading.current_thread() is threading.main_thread()
    held: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: held.append(number))
        for number in ((signal.SIGINT, signal.SIGTERM) if in_main else ())
    }
    try:
        yield
    finally:
        for number, handler in reversed(handlers.items()):  # so Ctrl-C cannot cut this short
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])
