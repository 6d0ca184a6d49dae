"""What a card gets through when trials share it: `python -m benchmarks.sharing`.

Each trial trains whole epochs of the study's first configuration, scoring included, in a process
of its own. They all start together, once all have compiled. It needs no Ray.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Barrier

from reca_search.cli.options import overrides
from reca_search.config.reading import read_study
from reca_search.config.space import contenders
from reca_search.tasks.registry import TASKS

STUDY = Path(__file__).parents[1] / "studies" / "cifar100_resnet32.yaml"
_PATIENCE_SECONDS = 400


def train(options: argparse.Namespace, ready: Barrier, seed: int) -> tuple[float, float, str]:
    """When one trial's epochs began and ended, and the kind of its step."""
    import torch

    from reca_search.training.trainer import Trainer

    torch.set_num_threads(1)
    study = read_study(STUDY, overrides(options.set))
    task = TASKS[study.task].load().prepare(study.data, lambda _: None)
    trainer = Trainer(replace(contenders(study)[0].draw(), seed=seed), task, options.device)
    trainer.run_epoch()  # compiles, and tunes cuDNN for the last batch too
    ready.wait(_PATIENCE_SECONDS)
    start = time.time()
    for _ in range(options.epochs):
        trainer.run_epoch()
    return start, time.time(), trainer.chosen_step.kind


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--processes", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--epochs", type=int, default=3, help="to time")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="as `run` takes it")
    options = parser.parse_args()
    spawn, rates = multiprocessing.get_context("spawn"), []
    print("| Processes | Epochs per card-hour | Over the first row | Step |")
    print("| --- | --- | --- | --- |")
    for count in options.processes:
        with spawn.Manager() as manager, ProcessPoolExecutor(count, spawn) as pool:
            trials = pool.map(partial(train, options, manager.Barrier(count)), range(count))
            starts, ends, kinds = zip(*trials, strict=True)
        rates.append(3600 * count * options.epochs / (max(ends) - min(starts)))
        steps = ", ".join(sorted(set(kinds)))
        print(f"| {count} | {rates[-1]:,.0f} | {rates[-1] / rates[0]:.2f} | {steps} |", flush=True)


if __name__ == "__main__":
    main()
