"""The tasks besides images, which the other files here cover, from a study to its verdict."""

import signal
import sys
from contextlib import closing

import pytest

import reca_search
from reca_search.config.reading import read_study
from reca_search.tasks.registry import TASKS
from reca_search.training.start import start_run
from tests.end_to_end.commands import (
    OTHER_TASKS,
    PROGRAM,
    Background,
    command,
    wait_until,
    write_other_tasks,
)


@pytest.mark.parametrize("name", OTHER_TASKS)
def test_killed_in_a_run_it_resumes_to_the_same_scores_and_a_verdict(tmp_path, name):
    write_other_tasks(tmp_path)
    study, out = tmp_path / f"{name}.yaml", tmp_path / "out"
    with Background([*PROGRAM, "run", study, "--out", out]) as first:
        saved = out / "trials/0001/checkpoint.safetensors"
        wait_until(lambda: saved.exists() or first.process.poll() is not None)
        first.process.kill()
        assert first.process.wait() == -signal.SIGKILL, first.process.stdout.read()
    assert "resuming after" in command("run", study, "--out", out).stdout

    results, read = reca_search.load(out), read_study(study)
    trial, task = results.records[1], TASKS[read.task].load().prepare(read.data, print)
    with closing(start_run(trial.config, task, "cpu")) as undisturbed:
        curve = [undisturbed.run_epoch().score[results.metric.name] for _ in trial.curve]
    assert (trial.state, trial.curve) == ("COMPLETE", pytest.approx(curve, rel=1e-5))
    assert [each.candidate for each in results.verdict] == ["reca"]
    assert "validation data" not in str(results.verdict)
    assert set(results.learned_parameters()["parameter"]) == {"alpha", "beta", "delta"}


NOTEBOOK = """
import torch, reca_search
from torch import nn
X = torch.linspace(-2, 2, 64)[:, None]
WEIGHTS = nn.Linear(1, 8).state_dict()

class Square(nn.Module):
    def forward(self, x):
        return x * x

def train(run):
    model = nn.Sequential(nn.Linear(1, 8), run.activation(8), nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters(), run.learning_rate)
    for epoch in range(run.epochs):
        for _ in range(40):
            optimizer.zero_grad()
            (loss := (model(X) - X**2).square().mean()).backward()
            optimizer.step()
        yield {"r2": 1 - loss / (X**2).var(), "loss": loss}

def stuck(run):
    (model := nn.Linear(1, 8)).load_state_dict(WEIGHTS)
    run.swap(nn.Sequential(model, nn.ReLU()), X)
    yield from [{"r2": 0}] * run.epochs

study = {
    "task": train,
    "metric": {"name": "r2", "direction": "maximize"},
    "training": {"epochs": 2, "learning_rate": 0.04},
    "space": [Square],
    "baselines": {"leaky_relu": {"negative_slope": 1}},
    "finals": {"seeds": 4},
    "resources": {"parallel": 1},
}
print(reca_search.run(study, "out", quiet=True).verdict)
for changed in ({"task": stuck, "finals": {"tune": False}, "training": {"epochs": 2}}, {}):
    X = X + 1
    try:
        reca_search.run(study | changed, "stuck" if changed else "out", quiet=True)
    except reca_search.InputError as error:
        print(error)
"""


def test_a_notebooks_own_loop_and_activation_reach_a_verdict(tmp_path):
    with Background([sys.executable, "-c", NOTEBOOK], cwd=tmp_path) as kernel:
        printed = kernel.process.stdout.read()
        assert kernel.process.wait() == 0, printed
    for words in (
        "Square beats leaky_relu",
        "at tuned learning rates",
        "rests on validation data",
        "stuck: it starts from the same weights on two seeds",
        "notebook.py: its code differs",
    ):
        assert words in printed
    page = (tmp_path / "out/report.html").read_text()
    assert not any(word in page for word in ("recipe,", "nesterov", "FLOPs", "0 test"))
    assert "keeps no weights" in command("export", tmp_path / "out", status=2).stderr
