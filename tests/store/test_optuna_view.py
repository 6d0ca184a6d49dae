import itertools
import signal
import sqlite3
import sys
import time
from contextlib import closing
from dataclasses import replace

import optuna
import pytest

import reca_search
from reca_search import InputError
from reca_search.store.optuna_view import OptunaView, connect, open_database
from tests.analysis.simulated import history, trial, write_study
from tests.search.simulation import Killed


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
    running = trial(0, "relu", [], "RUNNING")
    manifest = write_study(tmp_path, [running]).read_manifest()
    view = OptunaView(connect(path), manifest, [running])

    def write():
        view.show(replace(running, history=history([1 / next(epochs)])))

    write()
    for point in range(0, min(calls_of(write), calls_of(write)) - 50, 7):
        # A notebook keeps the traceback, and with it whatever the write had open.
        with pytest.raises(KeyboardInterrupt) as kept:
            calls_of(write, point)
        with closing(sqlite3.connect(path, timeout=0)) as other:
            other.execute("BEGIN EXCLUSIVE")
        del kept


def shown(simulation, name="study"):
    study = optuna.load_study(study_name=name, storage=connect(simulation.folder.database))
    return [(t.state.name, t.params, t.intermediate_values, t.user_attrs) for t in study.trials]


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 99])
def test_a_lost_or_damaged_database_is_made_again_from_the_records(simulation, content):
    simulation.run({"search.trials": 6})
    before, database = shown(simulation), simulation.folder.database
    database.unlink()
    if content is not None:
        database.write_bytes(content)
    assert len(reca_search.load(simulation.folder.path).verdict) == 2
    simulation.started.clear()
    simulation.run({"search.trials": 6})
    assert (shown(simulation), simulation.started) == (before, [])


def test_a_users_own_study_in_the_database_is_left_alone(simulation):
    simulation.run({"search.trials": 4})
    theirs = optuna.create_study(study_name="a", storage=connect(simulation.folder.database))
    theirs.optimize(lambda each: each.suggest_float("x", 0, 1), n_trials=3)
    before = shown(simulation, "a")
    wider = {"search.trials": 5, "space.reca.granularity": ["layer", "channel"]}
    for overwrite in (False, True):
        simulation.run(wider, overwrite=overwrite)
        assert (len(shown(simulation)), shown(simulation, "a")) == (5, before)
    with pytest.raises(InputError, match="a study of your own named a"):
        simulation.run(wider | {"name": "a"})


@pytest.mark.parametrize("zone", ["UTC+8", "UTC-9"])
def test_durations_are_right_in_any_time_zone(simulation, monkeypatch, request, zone):
    request.addfinalizer(time.tzset)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        with pytest.raises(Killed):
            simulation.run(kill_after=14)
        simulation.run({"space.reca": None, "finals.seeds": 0})
        study = optuna.load_study(study_name=None, storage=connect(simulation.folder.database))
        assert all(0 <= each.duration.total_seconds() < 1800 for each in study.trials)
        assert all(
            abs(each.datetime_start.timestamp() - time.time()) < 1800 for each in study.trials
        )


def test_the_database_opens_under_any_folder_name(tmp_path):
    path = tmp_path / "50% of it? #1 é" / "optuna.db"
    with open_database(path) as storage:
        optuna.create_study(storage=storage, study_name="<b>x</b>")
    assert [s.study_name for s in connect(path).get_all_studies()] == ["<b>x</b>"]
    assert [each.name for each in tmp_path.rglob("*") if each.is_file()] == ["optuna.db"]
