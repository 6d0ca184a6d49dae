import subprocess
import sys

import pytest

from reca_search.cluster import crashes
from reca_search.cluster.crashes import JobLog, cause_of_death, last_printed

RAY_SAYS = "Worker exit type: SYSTEM_ERROR Worker exit detail: Worker unexpectedly exits"
WORKER = """
import os, pathlib, sys
from reca_search.cluster.crashes import JobLog, trace_crashes
trace_crashes()
JobLog.begin(pathlib.Path("log"))
if not os.fork():
    os._exit(0)
os.wait()
os.write(1, b"\\xff" * 50_000 + b"\\n")
print("50%\\r\\x1b[31mno licence\\x1b[0m", file=sys.stderr)
def my_function():
    {}
my_function()
"""


@pytest.mark.parametrize(
    ("statement", "cause", "traced"),
    [
        ("os.abort()", "Aborted", True),
        ("os._exit(3)", "os._exit(3)", True),
        ("os.kill(os.getpid(), 9)", "it was killed, or native code exited", False),
    ],
)
def test_a_death_leaves_its_cause_and_last_output(statement, cause, traced, tmp_path):
    subprocess.run([sys.executable, "-c", WORKER.format(statement)], cwd=tmp_path)
    output, _ = JobLog(tmp_path / "log", 0).read()
    assert cause_of_death(RAY_SAYS, output, out_of_memory=False) == cause
    assert (last_printed(output), "in my_function" in output) == ("no licence", traced)


@pytest.mark.parametrize(
    ("ray_says", "cause"),
    [
        ("1 worker(s) were killed due to the node running low on memory.", "low on memory"),
        ("The actor 0c23 is unavailable: The actor is temporarily unavailable", "node was lost"),
        (f"{RAY_SAYS}. Worker exits with an exit code no licence.", "sys.exit: no licence"),
        ("an error in its creation task\nImportError: no torch\n", "ImportError: no torch"),
    ],
)
def test_a_cause_that_only_ray_knows_is_passed_on(ray_says, cause):
    assert cause in cause_of_death(ray_says, "", out_of_memory=False)


@pytest.mark.parametrize(("kills", "blamed"), [(4, False), (5, True)])
def test_memory_is_blamed_only_for_a_kill_during_the_job(kills, blamed, tmp_path, monkeypatch):
    monkeypatch.setattr(crashes, "_VMSTAT", tmp_path / "vmstat")
    (tmp_path / "vmstat").write_text(f"pgfault 7\noom_kill {kills}\n")
    (tmp_path / "log").touch()
    cause = cause_of_death(RAY_SAYS, *JobLog(tmp_path / "log", earlier_kills=4).read())
    assert ("lack of memory" in cause) == blamed
