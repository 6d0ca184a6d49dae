"""Records real scores, for `benchmarks.fairness` to deal into studies.

    python -m benchmarks.record_scores rates     # ReLU at five rates, on 100 seeds
    python -m benchmarks.record_scores configs   # 40 random ReCA configurations, on 3 seeds

Each run trains on the training part, and is scored on validation and on test. Run again, it goes
on where it stopped. A further argument is the path of a CIFAR-10 folder.
"""

import csv
import itertools
import random
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from reca_search.config.reading import read_study
from reca_search.config.space import contenders, random_value
from reca_search.config.study import Study
from reca_search.tasks.images.task import ImageClassification
from reca_search.training.records import RunConfig
from reca_search.training.trainer import Trainer

SCORES = Path(__file__).with_name("scores")
RATES = (0.05, 0.1, 0.2, 0.4, 0.8)
COLUMNS = ("setting", "seed", "validation_loss", "validation_top1", "test_top1")


def rates(study: Study) -> Iterator[tuple[float, RunConfig]]:
    relu = contenders(study)[0].draw()
    for seed, rate in itertools.product(range(100), RATES):
        yield rate, replace(relu, recipe=replace(relu.recipe, learning_rate=rate), seed=seed)


def configs(study: Study) -> Iterator[tuple[float, RunConfig]]:
    for number, seed in itertools.product(range(40), range(3)):
        config = contenders(study)[1].draw(random_value(random.Random(number)))
        yield number, replace(config, seed=seed)


def record(name: str, dataset: str = "cifar10") -> None:
    torch.set_num_threads(1)
    study = read_study(SCORES / "study.yaml", {"data.dataset": dataset})
    task = ImageClassification.prepare(study.data, print)
    path = SCORES / f"{name}.csv"
    if not path.exists():
        path.write_text(",".join(COLUMNS) + "\n")
    done = len(path.read_text().splitlines()) - 1
    runs = {"rates": rates, "configs": configs}[name](study)
    for setting, config in itertools.islice(runs, done, None):
        trainer = Trainer(config, task, "cpu")
        *_, last = (trainer.run_epoch().score for _ in range(config.recipe.epochs))
        test = task.evaluate(trainer.step.predict, task.batches("test", "cpu").evaluation(128))
        scores = [round(each, 4) for each in (last["loss"], last["top1"], test["top1"])]
        with path.open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow([setting, config.seed, *scores])


if __name__ == "__main__":
    record(*sys.argv[1:])
