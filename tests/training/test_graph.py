"""The GPU's step. On a CPU all of it runs but the CUDA graph and the compiler's last stage."""

import pytest
import torch

from reca_search.activations.registry import configure
from reca_search.models.registry import ModelConfig
from reca_search.training import graph, trainer
from reca_search.training.trainer import Trainer

pytestmark = pytest.mark.filterwarnings("error:training without the compiled step")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    monkeypatch.setattr(graph, "_kept", {})
    if request.param == "cuda":
        yield "cuda"
        return
    monkeypatch.setattr(trainer, "fastest", graph.replayed)
    compile_ = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, **_: compile_(f, backend="aot_eager", fullgraph=True)
    )
    yield "cpu"


def trained(config, dataset, device):
    run = Trainer(config, dataset, device)
    for _ in range(config.recipe.epochs):
        run.run_epoch()
    return run


def eagerly(config, dataset, device):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "fastest", lambda step, *_: graph.nullcontext(step))
        return trained(config, dataset, device)


def weights(run):
    return torch.cat([p.detach().flatten() for p in run.step.trained.values()])


def test_trials_of_one_structure_share_a_replay_yet_follow_their_own_numbers(trial, digits, device):
    replays = set()
    for beta, l2, rate, decay in [(0.05, 0, 0.02, 0), (2, 0.3, 0.01, 0.1), (0, 0.1, 0.005, 0.5)]:
        activation = configure("reca", beta=beta, l2=l2)
        config = trial(activation, learning_rate=rate, weight_decay=decay, precision="float32")
        start = weights(Trainer(config, digits, device))
        fast, eager = (weights(run(config, digits, device)) for run in (trained, eagerly))
        assert (fast - eager).norm() < 0.1 * (eager - start).norm()
        replays.update(graph._kept.values())
    assert [type(replay) for replay in replays] == [graph.Replay]


def test_another_structure_gets_its_own_replay_in_place_of_the_last(trial, digits, device):
    replays = []
    for alpha in (1, 2):
        trained(trial(configure("elu", alpha=alpha), epochs=1, optimizer="adam"), digits, device)
        replays += graph._kept.values()
    assert [next(iter(r.step.activations.values())).alpha for r in replays] == [1, 2]


def failing(*_, **__):
    raise RuntimeError("no compiler")


@pytest.mark.parametrize(
    ("compiler", "why"),
    [(failing, "no compiler"), (lambda f, **_: lambda *batch: 2 * f(*batch), "does not agree")],
)
def test_a_failed_compilation_falls_back_with_one_warning(
    trial, digits, device, monkeypatch, compiler, why
):
    monkeypatch.setattr(torch, "compile", compiler)
    with pytest.warns(UserWarning, match=why) as warned:
        run = trained(trial(), digits, device)
    assert len(warned) == 1
    assert run.history[-1].train_loss < run.history[0].train_loss


def test_running_out_of_memory_is_not_taken_for_a_failed_compilation(
    trial, digits, device, monkeypatch
):
    def full(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch, "compile", full)
    with pytest.raises(torch.OutOfMemoryError):
        trained(trial(), digits, device)


@pytest.mark.gpu
def test_a_dozen_differing_trials_all_replay_and_memory_does_not_climb(trial, digits):
    memory = []
    for index in range(12):
        model = ModelConfig("mobilenet_v3_small" if index == 0 else "small_cnn")
        trained(trial(configure("elu", alpha=index + 1), model, epochs=1), digits, "cuda")
        assert [type(replay) for replay in graph._kept.values()] == [graph.Replay]
        memory.append(torch.cuda.memory_allocated())
    assert memory[-1] < 1.2 * max(memory[:3])


@pytest.mark.gpu
def test_replayed_steps_never_make_the_host_wait(trial, digits):
    run = Trainer(trial(), digits, "cuda")
    batch = next(run.training.training(32, 0, 0, augment=True))
    with graph.fastest(run.step, run.config, batch) as train:
        torch.cuda.set_sync_debug_mode("error")
        try:
            first = train(*batch, 0.05).clone()
            for _ in range(10):
                last = train(*batch, 0.05)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert last < first
