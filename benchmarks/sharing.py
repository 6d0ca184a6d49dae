"""What a GPU gets through when trials share it: `python -m benchmarks.sharing`.

Each trial trains whole epochs of ResNet-32 on CIFAR-100, scoring included, in a lane of one process
or in a process of its own. It needs no Ray or Optuna.
"""

import argparse
import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any

from reca_search.activations.registry import configure
from reca_search.data.prepare import prepare
from reca_search.data.records import DataConfig, Dataset
from reca_search.models.registry import ModelConfig
from reca_search.training.lanes import Lane
from reca_search.training.recipes import STANDARD
from reca_search.training.records import TrialConfig
from reca_search.training.trainer import Trainer

EPOCHS = 2


def span(dataset: Dataset, activation: str, ready: Any, seed: int) -> tuple[float, float]:
    """When one trial's epochs began and ended, once all the trials had warmed up."""
    config = TrialConfig(configure(activation), ModelConfig("resnet32"), STANDARD, seed)
    lane = Lane("cuda")
    with lane.running():
        trainer = Trainer(config, dataset, "cuda")
        trainer.fastest_step(next(trainer.training.training(STANDARD.batch_size, 0, 0, True)))
    ready.wait()
    start = time.time()
    with lane.running():
        for _ in range(EPOCHS):
            trainer.run_epoch()
        del trainer
    return start, time.time()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--activation", default="reca")
    parser.add_argument("--lanes", type=int, nargs="*", default=[1, 2, 4, 8])
    parser.add_argument("--processes", type=int, nargs="*", default=[4])
    options = parser.parse_args()
    dataset = prepare(DataConfig("cifar100"))
    spawn = multiprocessing.get_context("spawn")
    print("| Trials at once | The card's seconds for an epoch |\n| --- | --- |")
    with spawn.Manager() as manager:
        for kind, counts, pool, barrier in (
            ("lanes", options.lanes, ThreadPoolExecutor, threading.Barrier),
            (
                "processes",
                options.processes,
                partial(ProcessPoolExecutor, mp_context=spawn),
                manager.Barrier,
            ),
        ):
            for count in counts:
                trial = partial(span, dataset, options.activation, barrier(count, timeout=600))
                with pool(count) as trials:
                    starts, ends = zip(*trials.map(trial, range(count)), strict=True)
                seconds = (max(ends) - min(starts)) / (count * EPOCHS)
                print(f"| {count}, in {kind} | {seconds:.3f} |", flush=True)


if __name__ == "__main__":
    main()
