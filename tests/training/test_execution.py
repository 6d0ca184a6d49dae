"""What a worker reports when a user's code misbehaves, or leaves something behind."""

from pathlib import Path

import pytest

from reca_search.training.execution import Execution
from reca_search.training.jobs import KEEP_ALWAYS, Job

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


def carry_out(config, task):
    job = Job("job", config, Path(), KEEP_ALWAYS)
    execution = Execution(job, lambda: (task, None), "cpu", 1, 60, "here")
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
