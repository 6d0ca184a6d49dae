"""Runs the program as a user does, in a process of its own."""

import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import pytest

from reca_search import load
from reca_search.store.folder import StudyFolder
from reca_search.store.opening import open_folder
from tests.tasks.language.texts import sentences

ROOT = Path(__file__).parents[2]
PROGRAM = [sys.executable, "-m", "reca_search"]
PATIENCE = 400  # seconds, only so that a hang fails

PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]
needs_mounts = pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run([*PRIVATE_MOUNTS, "true"]).returncode != 0,
    reason="needs a private mount namespace",
)

TINY = """
data: {dataset: digits, per_class: 30}
model: small_cnn
training: {epochs: 4, batch_size: 32}
space: {reca: {beta: {low: 0, high: 2}}}
search: {trials: 6, grace_epochs: 1}
finals: {seeds: 2, tune: false}
resources: {parallel: 1, threads: 1, checkpoint_seconds: 0}
"""


def command(*arguments, cwd=None, under=(), status=0):
    done = subprocess.run(
        [*map(str, under), *PROGRAM, *map(str, arguments)],
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
    return done


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return found


class Background:
    """A process whose descendants can be found after it has gone, by a mark that they inherit."""

    def __init__(self, arguments, cwd=None):
        self._mark = uuid.uuid4().hex
        self.process = subprocess.Popen(
            list(map(str, arguments)),
            cwd=cwd,
            env=os.environ | {"TEST_MARK": self._mark},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            # A shell has its background jobs ignore Ctrl-C, which they pass on.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def family(self):
        # Ray's workers overwrite their environment with a title, but stay in the session.
        found = []
        for process in psutil.process_iter(["environ", "status"]):
            try:
                marked = (process.info["environ"] or {}).get("TEST_MARK") == self._mark
                if process.info["status"] != psutil.STATUS_ZOMBIE and (
                    marked or os.getsid(process.pid) == self.process.pid
                ):
                    found.append(process)
            except ProcessLookupError:
                pass
        return found

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.family():
            process.kill()
        self.process.communicate()


def trials_in(path):
    return open_folder(path).read_trials()


def outcome(path):
    """All that a finished study found, down to the bytes of the weights that it kept."""
    folder = StudyFolder(path)
    finals = [run for each in load(path).finals.by_key.values() for run in each.runs]
    runs = [*folder.read_tuning(), *finals]
    return (
        [(t.number, t.config, t.state, t.curve) for t in trials_in(path)],
        [(run.config, run.history.score()) for run in runs],
        {file.relative_to(path): file.read_bytes() for file in path.rglob("weights.safetensors")},
    )


OTHER_TASKS = {
    "loop": """
task: my_loop.py:train
metric: {name: rmse, direction: minimize}
training: {epochs: 12}
""",
    "language": """
data: {dataset: text.txt}
model: {gpt: {layers: 1, width: 16, context: 16}}
training: {steps: 80}
""",
}


def write_other_tasks(folder):
    """A tiny study file for each of OTHER_TASKS, with what it reads."""
    shutil.copy(ROOT / "examples/own_code/my_loop.py", folder)
    (folder / "text.txt").write_text(sentences(20_000))
    rest = "space: [reca]\n" + TINY[TINY.index("finals:") :]
    for name, head in OTHER_TASKS.items():
        (folder / f"{name}.yaml").write_text(head + rest)
