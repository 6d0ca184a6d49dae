"""The GPU's step. On a CPU all of it runs but the CUDA graph and the compiler's last stage."""

import gc
from functools import partial

import pytest
import torch
from torch._dynamo.utils import counters
from torch._inductor.exc import InductorError
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from reca_search.activations.registry import configure
from reca_search.kernels.launch import without_kernels
from reca_search.models.registry import ModelConfig
from reca_search.training import trainer
from reca_search.training.cuda import graph
from reca_search.training.cuda.capture import captured
from reca_search.training.trainer import Trainer

pytestmark = pytest.mark.filterwarnings("error:training without")

FICKLE = """
import random, numpy, torch
from torch import nn

class Net(nn.Linear):
    def __init__(self, source="random.random()"):
        super().__init__(64, 10)
        self.relu, self.source = nn.ReLU(), source

    def forward(self, x):
        return super().forward(self.relu(x.flatten(1))) * (1 + float(eval(self.source)) / 100)
"""


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    monkeypatch.setattr(graph, "STEPS_WORTH_COMPILING", 0)
    if request.param == "cpu":
        monkeypatch.setattr(trainer, "choose_step", graph.replayed)
        compile_ = torch.compile
        monkeypatch.setattr(torch, "compile", lambda f, **_: compile_(f, backend="aot_eager"))
    return request.param


def trained(config, dataset, device):
    run = Trainer(config, dataset, device)
    for _ in range(config.recipe.epochs):
        run.run_epoch()
    return run


def eagerly(config, dataset, device):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "choose_step", lambda step, *_: step)
        return trained(config, dataset, device)


def weights(run):
    return torch.cat([p.detach().flatten() for p in run.step.trained.values()])


def assert_trains_like_the_eager_step(config, dataset, device):
    start = weights(Trainer(config, dataset, device))
    fast, eager = (run(config, dataset, device) for run in (trained, eagerly))
    assert (weights(fast) - weights(eager)).norm() < 0.1 * (weights(eager) - start).norm()
    assert fast.history[-1].score["loss"] == pytest.approx(
        eager.history[-1].score["loss"], rel=0.05
    )
    return fast.chosen_step.kind


def test_trials_of_one_structure_compile_once_yet_follow_their_own_numbers(trial, digits, device):
    compiled = []
    for beta, l2, rate, decay in [(0.05, 0, 0.02, 0), (2, 0.3, 0.01, 0.1), (0, 0.1, 0.005, 0.5)]:
        numbers = {"learning_rate": rate, "weight_decay": decay, "batch_size": 16}
        config = trial(configure("reca", beta=beta, l2=l2), precision="float32", **numbers)
        assert assert_trains_like_the_eager_step(config, digits, device) == "compiled graph"
        compiled.append(counters["stats"]["unique_graphs"])
    assert 0 < compiled[0] == compiled[-1]


def test_a_setting_that_is_no_tensor_is_not_taken_from_the_last_trial(trial, digits, device):
    for alpha in (0.1, 3):
        config = trial(configure("elu", alpha=alpha), precision="float32", learning_rate=0.02)
        assert assert_trains_like_the_eager_step(config, digits, device) == "compiled graph"


def test_a_short_run_replays_without_compiling(trial, digits, device, monkeypatch):
    monkeypatch.setattr(graph, "STEPS_WORTH_COMPILING", 100)
    config = trial(precision="float32", optimizer="adam", learning_rate=1e-3, batch_size=16)
    assert assert_trains_like_the_eager_step(config, digits, device) == "graph"


class Recording(TorchDispatchMode):
    """Stands in for a CUDA graph: it repeats operations on the same tensors, without Python."""

    def __init__(self, work, device):
        super().__init__()
        self.calls = []
        with self:
            self.result = work()

    def __torch_dispatch__(self, operation, types, arguments=(), named=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "the host would wait"
        outputs = operation(*arguments, **(named or {}))
        if operation.namespace == "aten" and not operation.is_view:
            self.calls.append((partial(operation, *arguments, **(named or {})), outputs))
        return outputs

    @torch.no_grad()
    def __call__(self):
        for call, outputs in self.calls:
            for old, new in zip(tree_leaves(outputs), tree_leaves(call()), strict=True):
                if isinstance(old, torch.Tensor) and old is not new:
                    old.copy_(new)
        return self.result


CASES = {
    "bfloat16": ("reca", {}, "bfloat16"),
    "float16": ("reca", {"learning_rate": 0.01, "granularity": "layer"}, "float16"),
    "own Adam": ("reca", {"learning_rate": 0.01}, "float32"),
    "reflected": ("rrelu", {}, "float32"),
}


@pytest.mark.parametrize("case", CASES)
@without_kernels()
def test_a_replay_trains_like_the_eager_step_and_resumes(trial, digits, device, case, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(graph, "STEPS_WORTH_COMPILING", 100)
        monkeypatch.setattr(graph, "captured", Recording)
    family, settings, precision = CASES[case]
    config = trial(configure(family, **settings), precision=precision, learning_rate=0.02, epochs=2)
    assert "graph" in assert_trains_like_the_eager_step(config, digits, device)

    whole = Trainer(config, digits, device)
    whole.run_epoch()
    halfway, resumed = weights(whole), Trainer(config, digits, device, whole.checkpoint())
    for run in (whole, resumed):
        run.run_epoch()
    assert resumed.chosen_step.kind == whole.chosen_step.kind
    assert (weights(resumed) - weights(whole)).norm() < 0.05 * (weights(whole) - halfway).norm()


def test_the_check_and_the_last_batch_keep_little_more_with_reca_than_with_relu(
    trial, digits, device, monkeypatch
):
    # The captured work is left out, so that only the eager steps count.
    monkeypatch.setattr(graph, "_checked", lambda step, batch, *_: graph.Replay(step, batch, 0))
    monkeypatch.setattr(graph, "captured", lambda work, _: work)

    def kept_by(work):
        kept = {}

        def keep(tensor):
            kept[tensor.untyped_storage()] = tensor.nbytes
            return tensor

        with without_kernels(), torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
            work()
        return sum(kept.values())

    def kept(activation):
        run = Trainer(trial(activation, precision="float32", batch_size=64), digits, device)
        images, labels = next(run.training.training(64, 0, 0, augment=False))
        return kept_by(run.prepare), kept_by(lambda: run.chosen_step(images[1:], labels[1:], 0.1))

    assert all(ours < 1.6 * relus for ours, relus in zip(kept("reca"), kept("relu"), strict=True))


def test_a_users_own_model_is_compiled_whole(trial, digits, device, own):
    config = trial("reca", f"{own}:Net", precision="float32", learning_rate=0.02)
    assert assert_trains_like_the_eager_step(config, digits, device) == "compiled graph"


@pytest.mark.parametrize("source", ["random.random()", "numpy.random.rand()", "torch.rand(())"])
def test_a_model_that_draws_on_the_host_is_not_replayed(trial, digits, device, tmp_path, source):
    if device == "cpu" and source.startswith("torch"):
        pytest.skip("on a CPU, that generator is the device's own")
    (tmp_path / "fickle.py").write_text(FICKLE)
    model = ModelConfig(f"{tmp_path}/fickle.py:Net", {"source": source})
    with pytest.warns(UserWarning, match="random numbers that a graph would repeat"):
        run = trained(trial("relu", model), digits, device)
    assert run.chosen_step.kind == "eager"


def failing(*_, **__):
    raise RuntimeError("no compiler")


@pytest.mark.parametrize(
    ("compiler", "why"),
    [(failing, "no compiler"), (lambda f, **_: lambda *given: -f(*given), "does not agree")],
)
def test_a_failed_compilation_falls_back_with_one_warning(
    trial, digits, device, monkeypatch, compiler, why
):
    monkeypatch.setattr(torch, "compile", compiler)
    with pytest.warns(UserWarning, match=f"without the compiled step.*{why}") as warned:
        run = trained(trial(), digits, device)
    assert sum("training without" in str(each.message) for each in warned) == 1
    assert run.chosen_step.kind == "graph"
    assert run.history[-1].train_loss < run.history[0].train_loss


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        InductorError(torch.OutOfMemoryError(), None),
        torch.AcceleratorError("CUDA error: an illegal memory access was encountered"),
    ],
)
def test_a_full_or_faulty_card_is_not_taken_for_a_failed_compilation(
    trial, digits, device, monkeypatch, error
):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(torch, "compile", fail)
    with pytest.raises(type(error)):
        trained(trial(), digits, device)


@pytest.mark.gpu
def test_a_deep_network_whose_first_gradients_are_wild_is_compiled(trial, digits):
    activation = configure("reca", alpha=0.33, beta=1, delta=1)
    run = Trainer(trial(activation, "resnet56", epochs=500), digits, "cuda")
    run.prepare()
    assert run.chosen_step.kind == "compiled graph"


@pytest.mark.gpu
def test_a_dozen_differing_trials_all_replay_and_memory_does_not_climb(trial, digits):
    memory = []
    for index in range(12):
        model = ModelConfig("mobilenet_v3_small" if index == 0 else "small_cnn")
        run = trained(trial(configure("elu", alpha=index + 1), model, epochs=1), digits, "cuda")
        assert run.chosen_step.kind == "graph"
        held = sum(tensor.nbytes for tensor in run.step.state().values())
        del run
        gc.collect()
        memory.append(torch.cuda.memory_allocated())
    # Nine more trials leave less behind than one of them holds in weights and momentum.
    assert memory[-1] - memory[2] < held


@pytest.mark.gpu
def test_a_graph_outlives_another_that_was_captured_on_the_same_stream():
    left = torch.ones(2**15, 640, device="cuda", dtype=torch.float16) / 8
    kept, dropped = (captured(lambda: left.T @ left, left.device) for _ in range(2))
    del dropped
    gc.collect()
    torch.cuda.empty_cache()
    torch.testing.assert_close(kept(), left.T @ left)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_replayed_steps_never_make_the_host_wait(trial, digits, precision):
    run = Trainer(trial(configure("reca", learning_rate=0.01), precision=precision), digits, "cuda")
    batch = next(run.training.training(32, 0, 0, augment=True))
    run.prepare()
    train = run.chosen_step
    torch.cuda.set_sync_debug_mode("error")
    try:
        first = train(*batch, 0.05).clone()
        for _ in range(10):
            last = train(*batch, 0.05)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert last < first
