"""One training run, an epoch at a time."""

import itertools
import math
import time
import zlib
from collections.abc import Iterator

import numpy as np
import torch

from reca_search.activations.blend import set_blend
from reca_search.tasks.task import Batch, Task
from reca_search.training import checkpoints, probing
from reca_search.training.cuda.graph import Replay, choose_step
from reca_search.training.learned import LearnedSite
from reca_search.training.network import build_network
from reca_search.training.records import Diverged, Epoch, RunConfig, StepKind
from reca_search.training.step import Step, seeded

# Reading the loss makes the host wait for a GPU, so there it is read only this often.
GPU_STEPS_PER_CHECK = 100
# With a budget in steps, all epochs but the last are scored on one batch for this many steps.
STEPS_PER_SCORED_BATCH = 4
# After this share of a run, a blended swap has the new activation alone.
BLEND_SHARE_OF_STEPS = 0.25


class Trainer:
    """Trains `config` on `task`, from the start or from a `checkpoint` of the same run."""

    def __init__(
        self, config: RunConfig, task: Task, device: str, checkpoint: bytes | None = None
    ) -> None:
        self.config, self.task = config, task
        self.history: list[Epoch] = []
        network = build_network(config, task)
        self.cost = network.cost
        self.step = Step(network, config, torch.device(device))
        self.training = task.batches("full" if config.final else "train", device)
        self.scoring = task.batches("test" if config.final else "validation", device)
        self._steps_per_pass = self.training.steps(config.recipe.batch_size)
        self.chosen_step: Step | Replay = self.step  # on a GPU, `prepare` makes it a replay
        self._prepared = False
        self._paths = [probing.spreads(self.step.activations.values())]
        if checkpoint is not None:
            self.history, self._paths = checkpoints.restore(self.step, checkpoint)

    @property
    def step_kind(self) -> StepKind:
        return self.chosen_step.kind

    def prepare(self) -> None:
        """Choose how to take the steps, which on a GPU means compiling. No epoch's time has it."""
        if self._prepared:
            return
        batches = self._training_batches(len(self.history) + 1)
        steps = self.steps_in(self.config.recipe.epochs).stop
        if chosen := choose_step(self.step, next(batches), steps):
            self.chosen_step, self._prepared = chosen, True

    def run_epoch(self) -> Epoch:
        """Train for the next epoch, score if it is due, and add the result to `history`."""
        recipe, number = self.config.recipe, len(self.history) + 1
        if number > recipe.epochs:
            raise ValueError(f"all {recipe.epochs} epochs have been run")
        self.prepare()
        start = time.perf_counter()
        scored = None
        # Dropout then depends on the seed and the epoch alone, so a resumed run repeats it.
        with seeded(zlib.crc32(f"{self.config.seed}/{number}".encode()), self.step.device):
            train_loss = self._train(number)
            if not self.config.final or number == recipe.epochs:
                scored = self.task.evaluate(self.chosen_step.predict, self._scored_batches(number))
        if scored and not all(map(math.isfinite, scored.values())):
            raise Diverged(f"the outputs were not finite after epoch {number}")
        self._paths.append(probing.spreads(self.step.activations.values()))
        rate = recipe.learning_rate_of(self.steps_in(number).start, self._steps_per_pass)
        self.history.append(Epoch(number, train_loss, rate, time.perf_counter() - start, scored))
        return self.history[-1]

    def steps_in(self, number: int) -> range:
        """The steps of that epoch, counted from the start of the run."""
        return self.config.recipe.steps_in(number, self._steps_per_pass)

    def _training_batches(self, number: int) -> Iterator[Batch]:
        """A share of a budget in steps may be part of a pass over the data, or several passes."""
        recipe = self.config.recipe
        passes = (
            self.training.training(recipe.batch_size, self.config.seed, each, recipe.augment)
            for each in itertools.count(number, recipe.epochs)
        )
        return itertools.islice(itertools.chain.from_iterable(passes), len(self.steps_in(number)))

    def _scored_batches(self, number: int) -> Iterator[Batch]:
        """All of them; or, where that would outlast the epoch's steps, always the same sample."""
        recipe = self.config.recipe
        size, sample = (
            recipe.batch_size,
            recipe.steps // recipe.epochs // STEPS_PER_SCORED_BATCH + 1,
        )
        if recipe.steps and number < recipe.epochs and sample < self.scoring.steps(size):
            return itertools.islice(self.scoring.training(size, 0, 0, augment=False), sample)
        return self.scoring.evaluation(size)

    def _train(self, number: int) -> float:
        """Run the epoch's steps, and return the mean loss."""
        recipe, device = self.config.recipe, self.step.device
        steps = self.steps_in(number)
        blend_steps = BLEND_SHARE_OF_STEPS * self.steps_in(recipe.epochs).stop
        every = 1 if device.type == "cpu" else GPU_STEPS_PER_CHECK
        losses, sizes = torch.zeros(len(steps), device=device), []
        for index, (inputs, targets) in enumerate(self._training_batches(number)):
            rate = recipe.learning_rate_of(steps[index], self._steps_per_pass)
            if self.config.model.swap.blend and steps[index] < blend_steps:
                set_blend(self.step.model, min(1, (steps[index] + 1) / blend_steps))
            losses[index] = self.chosen_step(inputs, targets, rate)
            sizes.append(len(targets))
            due = index % every == 0 or index == len(steps) - 1
            if due and not (worst := float(losses.max())) < self.task.hopeless_loss:
                raise Diverged(f"the loss reached {worst:.3g} in epoch {number}")
        return float(np.average(losses.tolist(), weights=sizes))

    def checkpoint(self) -> bytes:
        """All that it takes to go on after the last whole epoch, as a safetensors file."""
        return checkpoints.save(self.step, self.history, self._paths)

    def weights(self) -> bytes:
        """The model's `state_dict`, as a safetensors file."""
        return checkpoints.serialize(self.step.model.state_dict())

    def learned(self) -> list[LearnedSite]:
        """Each activation of the trial's family, probed with some of the training data."""
        inputs, _ = next(self.training.training(probing.EXAMPLES, 0, 0, augment=False))
        seen = probing.inputs_of(self.step, inputs)
        return probing.learned_sites(self.step.activations, seen, np.stack(self._paths))

    def close(self) -> None:
        """Unlike a user's loop, it leaves nothing behind between epochs."""
