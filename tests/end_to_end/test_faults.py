"""Faults that a user's own activation, or the disk, brings about in real workers."""

import pytest

from reca_search.store.folder import StudyFolder
from tests.end_to_end.commands import PRIVATE_MOUNTS, TINY, command, needs_mounts, trials_in

FAULTY = """
import os, signal
from pathlib import Path
import torch
from beside import SCALE

class Faulty(torch.nn.Module):
    def __init__(self, fault="none"):
        super().__init__()
        self.fault = fault

    def forward(self, x):
        out = Path(os.environ["OUT"])
        if self.training and (out / "optuna.db").exists() and self.fault == "raise":
            raise ValueError("a <b>mistake</b> of mine")
        for checkpoint in out.glob("trials/*/checkpoint.safetensors"):
            mark = out.parent / self.fault
            if self.fault in ("die", "cut") and not mark.exists():
                mark.touch()
                if self.fault == "cut":
                    checkpoint.write_bytes(checkpoint.read_bytes()[:1000])
                os.kill(os.getpid(), signal.SIGKILL)
        return SCALE * torch.relu(x)
"""


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setenv("OUT", str(tmp_path / "out"))
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/faulty.py").write_text(FAULTY)
    (tmp_path / "mine/beside.py").write_text("SCALE = 1.0")
    text = TINY.replace("reca: {beta: {low: 0, high: 2}}", "'faulty.py:Faulty': {}")
    (tmp_path / "mine/tiny.yaml").write_text(text.replace("grace_epochs: 1", "grace_epochs: 9"))
    return ["run", "mine/tiny.yaml", "--out", "out", "--set", "finals.seeds=0"]


def test_a_dead_worker_and_a_cut_off_checkpoint_change_no_score(study, tmp_path):
    faults = ["--set", "space.faulty.py:Faulty.fault=[none, die, cut]", "--set", "baselines=[]"]
    printed = command(*study, *faults, cwd=tmp_path).stdout
    assert (printed.count("its worker died"), printed.count("raylet")) == (2, 0)
    assert printed.count("starts again from epoch 1") == 1
    assert "The space is used up after 3 of 6 trials" in printed
    trials = trials_in(tmp_path / "out")
    assert [(t.state, t.curve) for t in trials] == [("COMPLETE", trials[0].curve)] * 3


def test_the_same_error_stops_the_study_early_and_is_shown(study, tmp_path):
    faults = "space={'mine/faulty.py:Faulty': {fault: raise, l2: {low: 0, high: 1}}}"
    done = command(*study, "--set", faults, cwd=tmp_path, status=1)
    assert "ValueError: a <b>mistake</b> of mine" in done.stderr
    assert [t.state for t in trials_in(tmp_path / "out")] == ["COMPLETE", "FAIL", "FAIL", "FAIL"]
    assert "faulty.py" in StudyFolder(tmp_path / "out").trial(3).error.read_text()


def test_a_study_in_which_every_trial_diverges_fails_and_can_be_overwritten(study, tmp_path):
    wild = ["--set", "training.learning_rate=1e12", "--set", "space={}"]
    assert "no trial finished" in command(*study, *wild, cwd=tmp_path, status=1).stderr
    assert [(t.state, t.diverged) for t in trials_in(tmp_path / "out")] == [("PRUNED", True)]
    (tmp_path / "out/notes.txt").write_text("mine")
    command(*study, "--set", "space={}", "--overwrite", cwd=tmp_path)
    assert [t.state for t in trials_in(tmp_path / "out")] == ["COMPLETE"]
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


@needs_mounts
def test_a_full_or_read_only_disk_is_named_and_damages_nothing(tmp_path):
    (tmp_path / "tiny.yaml").write_text(TINY)
    (tmp_path / "disk").mkdir()
    script = """
    mount -t tmpfs -o size=300k none disk
    "$@" >/dev/null; echo "full $?"
    mount -o remount,ro disk
    "$@"; echo "read-only $?"
    mount -o remount,rw,size=50m disk
    "$@" >/dev/null; echo "roomy $?"
    cp -r disk/out out
    """
    shell = [*PRIVATE_MOUNTS, "sh", "-c", script, "sh"]
    done = command("run", "tiny.yaml", "--out", "disk/out", cwd=tmp_path, under=shell)
    assert done.stdout.splitlines() == ["full 1", "read-only 2", "roomy 0"]
    full, read_only = done.stderr.splitlines()
    assert "disk/out" in full
    assert "No space left" in full or "disk is full" in full
    assert "Read-only" in read_only
    trials = trials_in(tmp_path / "out")
    assert (len(trials), {t.state for t in trials} - {"PRUNED"}) == (6, {"COMPLETE"})
