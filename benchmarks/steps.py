"""Time and peak memory of one training step, beside plain PyTorch: `python -m benchmarks.steps`.

Each figure comes from a process of its own. It needs torchvision, Numba and NumPy, and no data.
"""

import argparse
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from benchmarks import peer_networks

# Classes, image side and batch size as in the paper; then the batch on a CPU, where WRN and
# DenseNet would take the peer up to a minute a step.
TASKS = {
    "resnet20": (10, 32, 128, 128),
    "resnet32": (100, 32, 128, 128),
    "resnet56": (100, 32, 128, 128),
    "wrn16_8": (10, 32, 128, 16),
    "densenet121": (200, 64, 64, 32),
    "mobilenet_v3_small": (200, 64, 64, 64),
    "torchvision_resnet18": (200, 64, 64, 64),
    "torchvision_mobilenet_v3_small": (200, 64, 64, 64),
    "torchvision_mobilenet_v3_large": (200, 64, 64, 64),
    "torchvision_convnext_tiny": (200, 64, 64, 16),
}
OURS = {
    "relu": ("relu", {}),
    "reca": ("reca", {}),
    "reca_neuron": ("reca", {"granularity": "neuron"}),
    "rrelu": ("rrelu", {"width": "full"}),
}
# The peer's network with ReLU, given to us as a user's model.
USERS = {"user_relu": ("relu", {}), "user_reca": ("reca", {})}
PEERS = ["peer_relu", "peer_reca", "peer_rrelu"]
# A tuned peer has torch.compile, channels-last and bfloat16.
ROWS = [*OURS, *USERS, *PEERS, "tuned_peer_reca", "tuned_peer_rrelu"]
RATIOS = [
    ("peer_reca", "reca", "seconds"),
    ("tuned_peer_reca", "reca", "seconds"),
    ("peer_relu", "relu", "seconds"),
    ("reca", "relu", "seconds"),
    ("reca_neuron", "relu", "seconds"),
    ("peer_rrelu", "rrelu", "seconds"),
    ("tuned_peer_rrelu", "rrelu", "seconds"),
    ("user_reca", "reca", "seconds"),
    ("user_relu", "relu", "seconds"),
    ("peer_reca", "user_reca", "seconds"),
    ("peer_relu", "user_relu", "seconds"),
    ("user_reca", "reca", "memory"),
    ("reca", "relu", "memory"),
    ("reca", "peer_reca", "memory"),
]


@dataclass(frozen=True)
class Measurement:
    """The median step, and the peak of the whole process on a CPU or of torch's pool on a GPU."""

    seconds: float
    memory: int


Train = Callable[[], object]


def our_step(model: str, row: str, images: Tensor, labels: Tensor) -> Train:
    # Imported here, so that they add nothing to the peer's memory.
    from reca_search.activations.registry import configure
    from reca_search.models.registry import ModelConfig, configure_model
    from reca_search.tasks.images.data.config import DataConfig
    from reca_search.tasks.images.data.records import Dataset
    from reca_search.tasks.images.scoring import summarize
    from reca_search.tasks.images.task import ImageClassification
    from reca_search.training.cuda.graph import STEPS_WORTH_COMPILING, choose_step
    from reca_search.training.network import build_network
    from reca_search.training.recipes import STANDARD
    from reca_search.training.records import RunConfig
    from reca_search.training.step import Step

    family, settings = {**OURS, **USERS}[row]
    network = ModelConfig(model)
    if row in USERS:
        network = configure_model(f"{peer_networks.__file__}:as_published", name=model)
    config = RunConfig(configure(family, **settings), network, STANDARD, seed=0)
    classes, shape = tuple(map(str, range(TASKS[model][0]))), tuple(images.shape[1:])
    dataset = Dataset(
        DataConfig(dataset="digits"), Path(), "", classes, shape, (), (), False, 0, 0, 0
    )
    task = ImageClassification(
        summarize("noise", "", (0, 0, 1), [1], vars(dataset)), Path(), (), dataset
    )
    step = Step(build_network(config, task), config, images.device)
    images = images.to(memory_format=torch.channels_last)
    train = choose_step(step, (images, labels), STEPS_WORTH_COMPILING) or step
    return lambda: train(images, labels, 0.0)


def peer_step(model: str, row: str, images: Tensor, labels: Tensor) -> Train:
    torch.backends.cudnn.benchmark = True
    tuned, activation = row.startswith("tuned"), peer_networks.ACTIVATIONS[row.split("_")[-1]]
    network = peer_networks.build(model, TASKS[model][0], activation).to(images.device)
    if tuned:
        images = images.to(memory_format=torch.channels_last)
        mode = "reduce-overhead" if images.is_cuda else None
        network = torch.compile(network.to(memory_format=torch.channels_last), mode=mode)
    # Without hardware for it, bfloat16 would only slow the peer down.
    mixed = tuned and (images.is_cuda or torch.cpu._is_avx512_bf16_supported())
    # At a learning rate of 0 both sides do all their work, and neither can diverge.
    optimizer = torch.optim.SGD(network.parameters(), 0.0, 0.9, weight_decay=5e-4, nesterov=True)

    def train() -> None:
        optimizer.zero_grad()
        with torch.autocast(images.device.type, torch.bfloat16, enabled=mixed):
            loss = torch.nn.functional.cross_entropy(network(images), labels)
        loss.backward()
        optimizer.step()

    return train


def batch_size(model: str, options: argparse.Namespace) -> int:
    return options.batch or TASKS[model][3 if options.device == "cpu" else 2]


def measure(model: str, row: str, options: argparse.Namespace) -> Measurement:
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    if options.no_winograd:
        from reca_search.kernels import winograd

        winograd.pays = lambda count, weight, window: False
    (classes, side, *_), batch = TASKS[model], batch_size(model, options)
    side = options.side or side
    images = torch.randn(batch, 3, side, side, device=options.device)
    labels = torch.randint(classes, (batch,), device=options.device)
    steps_per_timing = 20 if images.is_cuda else 1
    timings: list[float] = []
    train = (peer_step if "peer" in row else our_step)(model, row, images, labels)
    # The first timing includes compiling, and is left out.
    while len(timings) < 3 or sum(timings[1:]) < options.seconds:
        start = time.perf_counter()
        for _ in range(steps_per_timing):
            train()
        if images.is_cuda:
            torch.cuda.synchronize()
        timings.append(time.perf_counter() - start)
    if images.is_cuda:
        memory = torch.cuda.max_memory_reserved()
    else:
        unit = 1 if sys.platform == "darwin" else 1024
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return Measurement(statistics.median(timings[1:]) / steps_per_timing, memory)


def print_tables(results: dict[str, dict[str, Measurement]], options: argparse.Namespace) -> None:
    def line(title: str, cells: list[str]) -> None:
        print("| " + " | ".join([title, *cells]) + " |")

    where = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    print(f"\n{where}, {options.threads} threads, torch {torch.__version__}\n")
    line("", [f"{model}, batch {batch_size(model, options)}" for model in results])
    line("---", ["---"] * len(results))
    for row in options.rows:
        found = [rows.get(row) for rows in results.values()]
        line(
            row, [f"{m.seconds * 1e3:,.1f} ms, {m.memory / 1e9:.2f} GB" if m else "" for m in found]
        )
    for over, under, field in RATIOS:
        if over in options.rows and under in options.rows:
            cells = [
                f"{getattr(rows[over], field) / getattr(rows[under], field):.2f}"
                if over in rows and under in rows
                else ""
                for rows in results.values()
            ]
            line(f"{over} / {under}, {field}", cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=TASKS, default=[*TASKS])
    add("--rows", nargs="+", choices=ROWS, default=[r for r in ROWS if not r.startswith("tuned")])
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--threads", type=int, default=torch.get_num_threads())
    add("--batch", type=int, help="for every model, in place of its own")
    add("--side", type=int, help="of every model's images, in place of its own")
    add("--seconds", type=float, default=2.0, help="to time each row for, and at least two steps")
    add("--no-winograd", action="store_true", help="give our side no Winograd convolution")
    options = parser.parse_args()
    results: dict[str, dict[str, Measurement]] = {model: {} for model in options.models}
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh_processes:
        for model, rows in results.items():
            for row in options.rows:
                if model.startswith("torchvision") and (row in OURS or "rrelu" in row):
                    continue  # it is not built in, and its layers cannot take a widened input
                rows[row] = fresh_processes.submit(measure, model, row, options).result()
                print(f"{model} {row}: {rows[row].seconds * 1e3:,.1f} ms", file=sys.stderr)
    print_tables(results, options)


if __name__ == "__main__":
    main()
