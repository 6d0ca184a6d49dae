"""One training run, an epoch at a time."""

import itertools
import json
import math
import time
import zlib
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor

from reca_search.errors import InputError
from reca_search.tasks.images.batches import Batch, Batches
from reca_search.tasks.images.data.records import Dataset
from reca_search.tasks.images.scoring import score
from reca_search.training import probing
from reca_search.training.cuda.graph import Replay, choose_step
from reca_search.training.learned import LearnedSite
from reca_search.training.network import build_network
from reca_search.training.records import Diverged, Epoch, RunConfig, Score
from reca_search.training.step import Step, seeded

# A deep ResNet can start at a loss of hundreds and still learn, but not at this.
HOPELESS_LOSS = 1e6
# Reading the loss makes the host wait for a GPU, so there it is read only this often.
GPU_STEPS_PER_CHECK = 100


class Trainer:
    """Trains `config` on `dataset`, from the start or from a `checkpoint` of the same run."""

    def __init__(
        self, config: RunConfig, dataset: Dataset, device: str, checkpoint: bytes | None = None
    ) -> None:
        self.config = config
        self.history: list[Epoch] = []
        network = build_network(config, dataset)
        self.cost = network.cost
        self.step = Step(network, config, torch.device(device))
        self.training = Batches(dataset, "full" if config.final else "train", device)
        self.scoring = Batches(dataset, "test" if config.final else "validation", device)
        self._chosen: Step | Replay | None = None
        self._paths = [probing.spreads(self.step)]
        if checkpoint is not None:
            self._restore(checkpoint)

    def run_epoch(self) -> Epoch:
        """Train for the next epoch, score if it is due, and add the result to `history`."""
        recipe, number = self.config.recipe, len(self.history) + 1
        if number > recipe.epochs:
            raise ValueError(f"all {recipe.epochs} epochs have been run")
        start = time.perf_counter()
        scored = None
        # Dropout then depends on the seed and the epoch alone, so a resumed run repeats it.
        with seeded(zlib.crc32(f"{self.config.seed}/{number}".encode()), self.step.device):
            train_loss = self._train(number)
            if not self.config.final or number == recipe.epochs:
                predict = (self._chosen or self.step).predict
                scored = score(predict, self.scoring.evaluation(recipe.batch_size))
        if scored and not math.isfinite(scored.loss):
            raise Diverged(f"the outputs were not finite after epoch {number}")
        self._paths.append(probing.spreads(self.step))
        rate = recipe.learning_rate_at((number - 1) / recipe.epochs)
        self.history.append(Epoch(number, train_loss, rate, time.perf_counter() - start, scored))
        return self.history[-1]

    def chosen_step(self, batch: Batch) -> Step | Replay:
        """`step`, or on a GPU its replay for batches like this one."""
        recipe = self.config.recipe
        steps = recipe.epochs * self.training.steps(recipe.batch_size)
        self._chosen = self._chosen or choose_step(self.step, batch, steps)
        return self._chosen or self.step

    def _train(self, number: int) -> float:
        """Run the epoch's steps, and return the mean loss."""
        recipe, device = self.config.recipe, self.step.device
        steps = self.training.steps(recipe.batch_size)
        batches = self.training.training(
            recipe.batch_size, self.config.seed, number, recipe.augment
        )
        first = next(batches)
        every = 1 if device.type == "cpu" else GPU_STEPS_PER_CHECK
        losses, sizes = torch.zeros(steps, device=device), []
        train = self.chosen_step(first)
        for index, (images, labels) in enumerate(itertools.chain([first], batches)):
            progress = (number - 1 + index / steps) / recipe.epochs
            losses[index] = train(images, labels, recipe.learning_rate_at(progress))
            sizes.append(len(labels))
            due = index % every == 0 or index == steps - 1
            if due and not (worst := float(losses.max())) < HOPELESS_LOSS:
                raise Diverged(f"the loss reached {worst:.3g} in epoch {number}")
        return float(np.average(losses.tolist(), weights=sizes))

    def checkpoint(self) -> bytes:
        """All that it takes to go on after the last whole epoch, as a safetensors file."""
        history = bytearray(json.dumps([asdict(epoch) for epoch in self.history]).encode())
        record = {
            "history": torch.frombuffer(history, dtype=torch.uint8),
            "paths": torch.from_numpy(np.stack(self._paths)),
        }
        return _serialised({**self.step.state(), **record})

    def _restore(self, checkpoint: bytes) -> None:
        import safetensors.torch

        try:
            saved = safetensors.torch.load(checkpoint)
            history, paths = json.loads(saved.pop("history").numpy().tobytes()), saved.pop("paths")
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise InputError(f"the checkpoint is cut off or damaged ({error})") from error
        if _shapes(saved) != _shapes(self.step.state()):
            raise InputError("the checkpoint is of another network or optimizer")
        self.step.load(saved)
        self._paths = list(paths.numpy())
        self.history = [
            Epoch(**{**epoch, "score": epoch["score"] and Score(**epoch["score"])})
            for epoch in history
        ]

    def weights(self) -> bytes:
        """The model's `state_dict`, as a safetensors file."""
        return _serialised(self.step.model.state_dict())

    def learned(self) -> list[LearnedSite]:
        """Each activation of the trial's family, probed with some of the training images."""
        images, _ = next(self.training.training(probing.IMAGES, 0, 0, augment=False))
        return probing.learned_sites(self.step, images, np.stack(self._paths))


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def _serialised(tensors: Mapping[str, Tensor]) -> bytes:
    import safetensors.torch  # here, because a host that only trains need not have it

    # Copies, since safetensors takes neither channels-last nor tied tensors.
    plain = torch.contiguous_format
    return safetensors.torch.save(
        {name: tensor.to("cpu", copy=True, memory_format=plain) for name, tensor in tensors.items()}
    )
