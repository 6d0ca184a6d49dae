import os
import subprocess
import sys
from functools import partial

import psutil
import pytest

from reca_search import limits
from reca_search.errors import InputError, StudyError
from reca_search.tasks.images.data import pictures
from reca_search.tasks.images.data.folders import pool


@pytest.fixture
def paths(folder, monkeypatch):
    monkeypatch.setattr(pool, "BYTES_PER_WORKER", 1)
    monkeypatch.setattr(pool, "BYTES_PER_BATCH", 1)
    monkeypatch.setattr(limits, "usable_cores", lambda: 2)
    return sorted(map(str, folder({"a": 9}).glob("a/*")))


@pytest.fixture
def new_workers():
    def running():
        commands = {child: child.as_dict(["cmdline"]) for child in psutil.Process().children()}
        return {child for child in commands if "LokyProcess" in str(commands[child])}

    before = running()
    return lambda: running() - before


def test_workers_give_what_one_process_gives_and_then_end(paths, new_workers):
    read = partial(pictures.read, size=(5, 5))
    results = pool.map_files(read, paths)
    first = next(results)
    assert len(new_workers()) == 2
    assert [first, *results] == list(map(read, paths))
    assert not new_workers()


def test_a_workers_error_arrives_as_it_was_raised(paths, tmp_path, new_workers):
    (tmp_path / "bad.png").touch()
    with pytest.raises(InputError, match=r"bad\.png is not a readable image"):
        list(pool.map_files(pictures.read_header, [*paths, str(tmp_path / "bad.png")]))
    assert not new_workers()


def test_a_worker_that_dies_is_reported(paths):
    with pytest.raises(StudyError, match=r"reading images ended(?s:.*)SIGKILL"):
        list(pool.map_files(lambda path: os.kill(os.getpid(), 9), paths))


def test_an_unguarded_script_runs_once_and_a_kill_leaves_no_worker_and_no_warning(paths, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"""
import functools, psutil
from reca_search import limits
from reca_search.tasks.images.data import pictures
from reca_search.tasks.images.data.folders import pool
pool.BYTES_PER_WORKER, limits.usable_cores = 1, lambda: 2
results = pool.map_files(functools.partial(pictures.read, size=(300, 300)), {paths!r})
next(results)
print(*(child.pid for child in psutil.Process().children()), flush=True)
input()
""")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, script], **pipes) as run:
        children = [psutil.Process(int(pid)) for pid in run.stdout.readline().split()]
        run.kill()
        assert len(children) >= 2
        assert run.stdout.read() == b""
    for _ in range(300):
        _, left = psutil.wait_procs(children, timeout=0.1)
        if all(child.status() == psutil.STATUS_ZOMBIE for child in left):
            return
    pytest.fail("a worker outlived its parent")
