"""One real Ray runs jobs that only print, fail, crash or hang, for a scheduler that keeps a log."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from reca_search.cluster import stalls, startup
from reca_search.cluster.resources import GIB, Node, ResourcePlan

PLAN = ResourcePlan("cpu", 1, 6)


@dataclass(frozen=True)
class Job:
    name: str
    code: str


class Supplies:
    def fetch(self, job):
        exec(compile(job.code, "mine.py", "exec"))
        raise ValueError("there is nothing to train")


class Scheduler:
    checkpoint_seconds = 60

    def __init__(self, *jobs, plan=PLAN, note=lambda text: None):
        self.waiting, self.plan, self.note = list(jobs), plan, note
        self.busy, self.messages, self.deaths = False, {}, {}

    @property
    def done(self):
        return not (self.busy or self.waiting)

    def start(self):
        if self.busy or not self.waiting:
            return None
        self.busy = True
        return self.waiting.pop(0)

    def goes_on(self, job, report):
        self.busy, self.messages[job.name] = False, report.message.split(" (")[0]
        return False

    def lost(self, job, reason, output):
        self.busy, self.deaths[job.name] = False, (reason, output)


def work_through(scheduler, attached=False):
    import ray
    from ray.util.placement_group import PlacementGroup

    from reca_search.cluster import tuner

    tuner.work_through(scheduler, Supplies(), attached)
    # A study's workers go when it leaves Ray, which these tests do not.
    for group in ray.util.placement_group_table():
        ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(group)))
    return scheduler


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    """Ray runs as if under `uv run` on a large machine, with a long path for temporary files."""
    folder = tmp_path_factory.mktemp("long" * 30)
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.delenv("RAY_TMPDIR", raising=False)
        patch.setattr(tempfile, "tempdir", str(folder))
        with startup.contained() as ray:
            from ray._private.runtime_env import uv_runtime_env_hook as uv

            ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
        patch.setattr(uv, "_get_uv_run_cmdline", lambda: ["uv", "run", "reca-search"])
        patch.setattr(uv, "hook", lambda _: pytest.fail("Ray would build an environment"))
        stack.enter_context(startup.local(Node(12, 0, 4 * GIB), PLAN))
        link = Path(ray._private.worker._global_node.get_temp_dir_path())
        yield folder
    assert (list(folder.iterdir()), link.is_symlink()) == ([], False)


def test_ray_has_one_ready_worker_for_each_trial_and_its_files_under_tmpdir(scratch):
    import ray

    warm = Job("one", "import gc\nif not gc.get_freeze_count(): raise SystemExit('cold')")
    assert work_through(Scheduler(warm)).messages == {
        "one": "ValueError: there is nothing to train"
    }
    assert ray.cluster_resources()["CPU"] == 1
    assert len(list(scratch.glob("reca-*/session_2*/logs/python-core-worker-*"))) == 1


def test_a_process_without_the_token_is_refused(scratch):
    import ray

    address = ray.get_runtime_context().gcs_address
    program = f"import ray; ray._raylet.GcsClient({address!r}).internal_kv_keys(b'', None)"
    without = {name: value for name, value in os.environ.items() if "RAY_AUTH" not in name}
    done = subprocess.run([sys.executable, "-c", program], env=without, capture_output=True)
    assert done.returncode
    assert b"token" in done.stderr


def test_a_crash_is_told_with_its_cause_and_the_output_of_that_job_alone(scratch):
    crash = "import ctypes\nprint('loading my kernel')\nctypes.string_at(0)"
    jobs, notes = [Job("earlier", "print('all is well')"), Job("bad", crash)], []
    scheduler = work_through(Scheduler(*jobs, note=notes.append))
    reason, output = scheduler.deaths["bad"]
    assert reason == "its worker died (Segmentation fault)"
    assert "bad last printed: loading my kernel" in notes
    assert 'File "mine.py", line 3' in output
    assert "all is well" not in output


def test_a_worker_whose_gpu_failed_gets_no_more_jobs(scratch):
    fault = "import torch\nraise torch.AcceleratorError('CUDA error: misaligned address\\nSearch')"
    pid = "import os\nraise ValueError(os.getpid())"
    scheduler = work_through(Scheduler(Job("before", pid), Job("bad", fault), Job("after", pid)))
    reason, _ = scheduler.deaths["bad"]
    assert reason == "its worker died (the GPU failed: CUDA error: misaligned address)"
    assert scheduler.messages["before"] != scheduler.messages["after"]


def test_a_job_that_hangs_is_named(scratch, tmp_path, monkeypatch):
    monkeypatch.setattr(stalls, "PATIENCE_SECONDS", 0.5)
    told = tmp_path / "told"

    def note(text):
        if "epoch" in text:
            told.write_text(text)

    hang = f"import os, time\nwhile not os.path.exists({str(told)!r}): time.sleep(0.05)"
    work_through(Scheduler(Job("trial 7", hang), note=note))
    assert re.match(r"trial 7 on node \w+: waited 0:00:\d\d for an epoch to end", told.read_text())


def test_a_job_that_cannot_be_placed_is_named_with_what_it_needs(scratch, monkeypatch):
    monkeypatch.setattr(stalls, "PATIENCE_SECONDS", 0.5)

    def note(text):
        raise TimeoutError(text)

    scheduler = Scheduler(Job("trial 7", ""), plan=replace(PLAN, threads=7), note=note)
    with pytest.raises(TimeoutError, match=r"trial 7: waited .* for a worker with 7 CPU .* free"):
        work_through(scheduler, attached=True)
