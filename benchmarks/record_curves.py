"""Trains every configuration of a grid to the end, for `benchmarks.replay` to search over.

    python -m benchmarks.record_curves fashion_mnist

Run again, it goes on where it stopped.
"""

import itertools
import json
import sys
from dataclasses import replace
from pathlib import Path

from reca_search.config.domains import is_fixed
from reca_search.config.reading import read_study
from reca_search.config.space import contenders
from reca_search.tasks.images.data.prepare import prepare
from reca_search.training.records import Diverged

CURVES = Path(__file__).with_name("curves")
IMAGES = 1000  # to train on, and again to validate on, since a tenth would be mostly noise


def record(task: str) -> None:
    import torch

    from reca_search.tasks.images.task import ImageClassification
    from reca_search.training.trainer import Trainer

    torch.set_num_threads(1)
    study = read_study(CURVES / "study.yaml", {"data.dataset": task})
    dataset = replace(prepare(study.data), train_size=IMAGES, validation_size=IMAGES)
    images = ImageClassification.of(dataset)
    (reca,) = contenders(study)
    grid = {name: domain for name, domain in reca.domains.items() if not is_fixed(domain)}
    path = CURVES / f"{task}.jsonl"
    done = len(path.read_text().splitlines()) if path.exists() else 0
    for values in itertools.islice(itertools.product(*grid.values()), done, None):
        params = dict(zip(grid, values, strict=True))
        trainer = Trainer(reca.draw(lambda name, *_, p=params: p[name]), images, "cpu")
        try:
            for _ in range(study.training.epochs):
                trainer.run_epoch()
            test = images.evaluate(
                trainer.step.predict, images.batches("test", "cpu").evaluation(128)
            )["top1"]
        except Diverged:
            test = None
        curve = [epoch.score["top1"] for epoch in trainer.history]
        with path.open("a") as file:
            print(json.dumps({"params": params, "curve": curve, "test": test}), file=file)


if __name__ == "__main__":
    record(sys.argv[1])
