"""What a worker reports when a user's code misbehaves, or leaves something behind."""

from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from torch._inductor.exc import InductorError

from reca_search.training.execution import Execution, GpuFault
from reca_search.training.jobs import KEEP_ALWAYS, Job
from reca_search.training.trainer import Trainer

CODE = """
import sys, torch
from torch import nn

class Fussy(nn.Module):
    def forward(self, x):
        assert len(x) != 65, "not on the probe"
        return x.relu()

class Leaves(nn.Module):
    def forward(self, x):
        if self.training:
            sys.exit("no licence")
        return x.relu()

class Messy(nn.Module):
    def forward(self, x):
        if self.training:
            torch.set_default_dtype(torch.float64)
            torch.use_deterministic_algorithms(True)
        return x.relu()

BACKBONE = nn.Sequential(nn.Flatten(), nn.Linear(64, 16))

def shared(classes, activation):
    return nn.Sequential(BACKBONE, activation(16), nn.Linear(16, classes))
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    return tmp_path / "mine.py"


def carry_out(config, task, **more):
    job = Job("job", config, Path(), KEEP_ALWAYS)
    execution = Execution(job, lambda: (task, None), "cpu", 1, 60, "here", **more)
    while (report := execution.advance()).outcome == "running":
        pass
    return report


def test_a_run_is_kept_although_its_activation_fails_on_the_probe(trial, digits, file):
    report = carry_out(trial(f"{file}:Fussy", epochs=1), digits)
    assert (report.outcome, bool(report.weights), report.learned) == ("finished", True, None)
    assert "not on the probe (mine.py, line 7)" in report.notes[0]


def test_a_call_of_sys_exit_is_an_error_with_its_reason(trial, digits, file):
    report = carry_out(trial(f"{file}:Leaves"), digits)
    assert (report.outcome, report.message) == (
        "error",
        "SystemExit: no licence (mine.py, line 13)",
    )


def test_no_run_sees_the_weights_or_the_settings_that_another_left(trial, digits, file):
    config = trial("relu", f"{file}:shared", epochs=1)
    first = carry_out(config, digits)
    carry_out(trial(f"{file}:Messy", f"{file}:shared", epochs=1), digits)
    again = carry_out(config, digits)
    assert (again.outcome, again.weights) == ("finished", first.weights)


def failing_with(error, trial):
    def fetch():
        raise error

    return Execution(Job("job", trial(), Path(), KEEP_ALWAYS), fetch, "cpu", 1, 60, "here")


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2.00 GiB"),
        torch.AcceleratorError("CUDA error: out of memory"),
        torch.AcceleratorError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        InductorError(torch.OutOfMemoryError("Tried to allocate 2.00 GiB"), None),
    ],
)
def test_a_card_without_room_is_known_in_all_its_forms(trial, error):
    assert failing_with(error, trial).advance().outcome == "out of memory"


def test_an_error_after_which_cuda_no_longer_answers_ends_the_worker(trial, monkeypatch):
    def broken():
        raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")

    execution = failing_with(RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), trial)
    assert execution.advance().outcome == "error"
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", broken)
    with pytest.raises(GpuFault, match="EXECUTION_FAILED"):
        execution.advance()


def test_epochs_take_a_turn_on_the_card_and_compiling_does_not(trial, digits, monkeypatch):
    events = []

    @contextmanager
    def turn():
        events.append("begins")
        yield
        events.append("ends")

    monkeypatch.setattr(Trainer, "prepare", lambda _: events.append("prepares"))
    report = carry_out(trial(epochs=2), digits, turn=turn)
    assert (events[:2], events.count("ends"), report.step) == (["prepares", "begins"], 2, "eager")
