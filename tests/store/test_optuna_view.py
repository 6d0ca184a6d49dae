import itertools
import signal
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from reca_search.store.optuna_view import Storage
from tests.analysis.simulated import trial


@pytest.fixture
def ctrl_c():
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


def calls_of(work, interrupted_at=None):
    """How many calls and returns `work` makes. Ctrl-C is pressed at one of them."""
    count = itertools.count()

    def watch(*_):
        if next(count) == interrupted_at:
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(watch)
    try:
        work()
    finally:
        sys.setprofile(None)
    return next(count)


def test_ctrl_c_at_any_point_of_a_write_leaves_the_database_unlocked(tmp_path, ctrl_c):
    path, epochs = tmp_path / "optuna.db", itertools.count(1)
    storage = Storage.create(path, "study")
    storage.add(replace(trial(0, "relu", [], "RUNNING"), params={}))

    def write():
        storage.report(0, next(epochs), 0.5)

    write()
    for point in range(0, min(calls_of(write), calls_of(write)) - 50, 7):
        # A notebook keeps the traceback, and with it whatever the write had open.
        with pytest.raises(KeyboardInterrupt) as kept:
            calls_of(write, point)
        with closing(sqlite3.connect(path, timeout=0)) as other:
            other.execute("BEGIN EXCLUSIVE")
        del kept
    storage.close()
