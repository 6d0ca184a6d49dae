"""A regression whose metric is a loss in the thousands, to be minimised."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from torch import nn

from reca_search import InputError
from reca_search.activations.factory import make_activation
from reca_search.cache import cache_root
from reca_search.keys import Section, count
from reca_search.tasks.metric import Metric
from reca_search.tasks.registry import TaskKind
from reca_search.tasks.task import Task, TaskSummary

SQUARED_ERROR = Metric("mse", "squared error", "minimize")
SPREAD = 300  # of the targets; noise alone leaves a squared error of 2,500


class ToyData(Section):
    rows: Annotated[int, count("In each of the three splits", 10)] = 200


@dataclass
class Rows:
    table: torch.Tensor

    def __len__(self):
        return len(self.table)

    def steps(self, batch_size):
        return -(-len(self) // batch_size)

    def training(self, batch_size, seed, epoch, augment):
        order = np.random.default_rng([seed, epoch]).permutation(len(self))
        return Rows(self.table[order]).evaluation(batch_size)

    def evaluation(self, batch_size):
        return ((rows[:, :2], rows[:, 2]) for rows in self.table.split(batch_size))


class ToyRegression(Task):
    @classmethod
    def prepare(cls, data, notify, scratch=None, stored=None):
        random, rows = np.random.default_rng(0), data.rows
        inputs = random.standard_normal((3 * rows, 2))
        targets = SPREAD * (np.abs(inputs).sum(1) - 1.6) + random.normal(0, 50, 3 * rows)
        folder = cache_root() / f"toy-{rows}"
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / "rows.npy", np.c_[inputs, targets].astype(np.float32))
        guessing = {"mse": float(targets[-rows:].var())}
        summary = TaskSummary(
            "toy", str(rows), "rows", rows, rows, rows, (SQUARED_ERROR,), guessing, 1000, 1e-3
        )
        return cls(summary, folder, ())

    def batches(self, part, device):
        train, validation, test = torch.from_numpy(np.load(self.folder / "rows.npy")).chunk(3)
        parts = {"train": train, "validation": validation, "test": test}
        return Rows(parts.get(part, torch.cat([train, validation])).to(device))

    def blank_inputs(self, count):
        return torch.zeros(count, 2)

    def build_model(self, model, activation, seed):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            layers = nn.Linear(2, 16), make_activation(activation, (16,)), nn.Linear(16, 1)
            return nn.Sequential(*layers)

    def check_outputs(self, outputs, count):
        if outputs.shape != (count, 1):
            raise InputError("it must give one number for each row")

    def loss(self, outputs, targets):
        return nn.functional.mse_loss(outputs[:, 0], targets / SPREAD)

    def evaluate(self, predict, batches):
        errors = torch.cat(
            [SPREAD * predict(inputs)[:, 0] - targets for inputs, targets in batches]
        )
        return dict.fromkeys(("loss", "mse"), float(errors.double().square().mean()))


TOY = TaskKind(ToyData, "tests.tasks.toy:ToyRegression")
