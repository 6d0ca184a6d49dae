"""Lets several runs in one process use a GPU at the same time.

One small network leaves most of a card idle, and the driver lets separate processes only take
turns on it. Streams of one process do overlap. So each run has a thread and a stream. Torch's
generators, its compiler and graph capture belong to the whole process, so only one thread runs at
a time, and it gives way whenever it would wait for the card.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import torch

_turn = threading.Lock()
_current: ContextVar["Lane | None"] = ContextVar("lane", default=None)


class Lane:
    """A stream and a random state, for one run after another."""

    def __init__(self, device: str) -> None:
        self._random = torch.get_rng_state()
        self._stream = None
        if device == "cuda":
            torch.cuda.init()
            self._stream = torch.cuda.Stream()
            # A graph reads its seed from tensors of the generator that it was captured with.
            self._generator = torch.Generator(self._stream.device)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the block in this lane, when it is its turn."""
        self._take_turn()
        token = _current.set(self)
        try:
            with torch.cuda.stream(self._stream) if self._stream else nullcontext():
                yield
        finally:
            _current.reset(token)
            self._end_turn()

    def _take_turn(self) -> None:
        _turn.acquire()
        torch.set_rng_state(self._random)
        if self._stream:
            default = torch.cuda.default_generators[self._stream.device_index]
            default.graphsafe_set_state(self._generator)

    def _end_turn(self) -> None:
        self._random = torch.get_rng_state()
        _turn.release()

    def _wait(self) -> None:
        done = self._stream.record_event(torch.cuda.Event(blocking=True)) if self._stream else None
        self._end_turn()
        try:
            if done:
                done.synchronize()
        finally:
            self._take_turn()


def give_way() -> None:
    """Before reading a result: let the other lanes go on until the card has finished this one's."""
    if lane := _current.get():
        lane._wait()
