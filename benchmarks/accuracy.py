"""Do the CPU kernels learn as well as plain torch? `python -m benchmarks.accuracy cifar10`."""

import argparse
import statistics
from contextlib import nullcontext
from dataclasses import replace

from reca_search.activations import without_kernels
from reca_search.activations.registry import configure
from reca_search.models.registry import configure_model
from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.task import ImageClassification
from reca_search.tasks.task import Task
from reca_search.training.recipes import STANDARD
from reca_search.training.records import RunConfig
from reca_search.training.trainer import Trainer


def final_top1(config: RunConfig, task: Task) -> float:
    trainer = Trainer(config, task, "cpu")
    for _ in range(config.recipe.epochs):
        score = trainer.run_epoch().score
    return 100 * score["top1"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--activation", default="reca")
    for name, default in {"per-class": 200, "depth": 8, "epochs": 5, "seeds": 4}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    data = DataConfig(dataset=options.dataset, per_class=options.per_class)
    task = ImageClassification.prepare(data, print)
    model = configure_model("resnet", depth=options.depth)
    recipe = replace(STANDARD, epochs=options.epochs, batch_size=64)
    config = RunConfig(configure(options.activation), model, recipe, seed=0, final=True)
    print("| Path | Test top-1 by seed | Mean | SD |\n| --- | --- | --- | --- |")
    for name, path in {"kernels": nullcontext, "plain": without_kernels}.items():
        with path():
            scores = [final_top1(replace(config, seed=s), task) for s in range(options.seeds)]
        each = ", ".join(f"{score:.1f}" for score in scores)
        print(
            f"| {name} | {each} | {statistics.mean(scores):.1f} | {statistics.stdev(scores):.1f} |"
        )


if __name__ == "__main__":
    main()
