"""How long an epoch will take, from a few real steps."""

import itertools
import time
from collections.abc import Callable

from reca_search.tasks.images.data.records import Dataset
from reca_search.tasks.images.scoring import score
from reca_search.training.records import RunConfig
from reca_search.training.trainer import Trainer

_SECONDS = 0.25  # to spend on each measurement, unless a single call takes longer
# On a CPU a step's time is about proportional to its images, so a large network is timed on few.
_CPU_FLOPS = 8e9
_FEWEST_IMAGES = 8


def seconds_per_epoch(config: RunConfig, dataset: Dataset, device: str) -> float:
    """The time of one `Trainer.run_epoch` once warm, with torch's present thread count."""
    trainer = Trainer(config, dataset, device)
    recipe, size = config.recipe, config.recipe.batch_size
    at_once = 1 if device == "cpu" else 20  # batches, since a GPU runs behind the host
    if device == "cpu":
        size = min(size, max(_FEWEST_IMAGES, int(_CPU_FLOPS / max(1, trainer.cost.flops))))
    epochs = (
        trainer.training.training(size, config.seed, epoch, recipe.augment)
        for epoch in itertools.count()
    )
    batches = itertools.chain.from_iterable(epochs)
    step = trainer.chosen_step(next(batches))

    def train_some() -> int:
        sizes = []
        for images, labels in itertools.islice(batches, at_once):
            loss = step(images, labels, 0.0)
            sizes.append(len(labels))
        loss.item()
        return sum(sizes)

    def score_some() -> int:
        some = [*itertools.islice(trainer.training.evaluation(size), at_once)]
        score(step.predict, some)
        return sum(len(labels) for _, labels in some)

    training = _seconds_per_image(train_some) * len(trainer.training)
    scoring = _seconds_per_image(score_some) * len(trainer.scoring)
    return training + (scoring / recipe.epochs if config.final else scoring)


def _seconds_per_image(work: Callable[[], int]) -> float:
    work()  # compiles kernels and takes memory
    images, start = 0, time.perf_counter()
    while not images or time.perf_counter() - start < _SECONDS:
        images += work()
    return (time.perf_counter() - start) / images
