"""Replays searches over recorded learning curves, to count the epochs that each method needs.

    python -m benchmarks.replay [SEEDS]

A method's answer at any moment is its best fully trained configuration so far. The mark is the
mean validation top-1 of the peer's answer after all its trials.
"""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna

from benchmarks.record_curves import CURVES
from reca_search.cluster import startup
from reca_search.config.reading import read_study
from reca_search.config.space import searched
from reca_search.config.study import Study
from reca_search.search import asha, sampler
from reca_search.tasks.images.scoring import TOP1
from reca_search.training.records import History

TASKS = ("fashion_mnist", "cifar10")  # defaults are chosen on the first, and reported on the second


@dataclass(frozen=True)
class Recorded:
    curve: list[float]
    test: float | None  # None if it diverged


Table = dict[tuple[Any, ...], Recorded]
# Each trial in turn: the epochs that it took, and its record if it trained to the end.
Steps = Iterator[tuple[int, Recorded | None]]


def _grid(study: Study) -> dict[str, Any]:
    return {name: domains[0] for name, domains in searched(study).items() if name != "activation"}


def _key(params: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(value for name, value in sorted(params.items()) if name != "activation")


def unpruned_random(study: Study, table: Table, seed: int) -> Steps:
    records = list(table.values())
    for index in np.random.default_rng(seed).permutation(len(records))[: study.search.trials]:
        yield len(records[index].curve), records[index] if records[index].test else None


def peer(study: Study, table: Table, seed: int) -> Steps:
    """Ray's own scheduler, and Optuna told what `OptunaSearch` tells it: the last score."""
    with startup.contained():
        from ray.tune.schedulers import ASHAScheduler
    epochs, grid = study.training.epochs, _grid(study)
    scheduler = ASHAScheduler(
        metric="top1",
        mode="max",
        max_t=epochs,
        grace_period=study.search.grace_epochs,
        reduction_factor=study.search.reduction,
    )
    view = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    for number in range(study.search.trials):
        asked, trial = view.ask(), SimpleNamespace(trial_id=number)
        record = table[_key({k: asked.suggest_categorical(k, v) for k, v in grid.items()})]
        scheduler.on_trial_add(None, trial)
        epoch, top1 = 1, 0.0
        for epoch, top1 in enumerate(record.curve, start=1):
            result = {"training_iteration": epoch, "top1": top1}
            if scheduler.on_trial_result(None, trial, result) == scheduler.STOP:
                break
        view.tell(asked, top1)
        yield epoch, record if epoch == epochs else None


def ours(
    study: Study,
    table: Table,
    seed: int,
    rungs: tuple[int, ...] | None = None,
) -> Steps:
    """The product's sampler and rung rule."""
    study = study.changed("search", seed=seed)
    proposer, trials, epochs = sampler.Sampler(study, TOP1), [], study.training.epochs
    for number in range(study.search.trials):
        trial = proposer.propose(number)
        record, rivals = table[_key(dict(trial.params))], proposer.rivals(trial, trials)
        end = len(record.curve)
        for rung in rungs or study.rungs:
            there = [(t.curve[rung - 1], 0.0) for t in rivals if len(t.curve) >= rung]
            if rung <= end and not asha.passes(
                (record.curve[rung - 1], 0.0), there, study.search.reduction
            ):
                end = rung
        trial = replace(
            trial,
            state="COMPLETE" if end == epochs else "PRUNED",
            history=History(scores={"top1": tuple(record.curve[:end])}),
            diverged=record.test is None and end == len(record.curve),
        )
        trials.append(trial)
        proposer.learn(trial)
        yield end, record if end == epochs else None


METHODS: dict[str, Callable[..., Steps]] = {
    "peer: TPE with ASHA": peer,
    "random, unpruned": unpruned_random,
    "ours": ours,
    "ours, rungs 5, 10": partial(ours, rungs=(5, 10)),
}


def _answers(steps: Steps, most: int) -> tuple[np.ndarray, int]:
    """The answer's validation and test top-1 after each number of epochs, and the epochs in all."""
    answers, spent, best = np.zeros((most + 1, 2)), 0, 0.0
    for epochs, record in steps:
        spent += epochs
        if record and record.curve[-1] > best:
            best = record.curve[-1]
            answers[spent:] = best, record.test
    return answers, spent


def main(seeds: int = 30) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = read_study(CURVES / "study.yaml")
    most = study.search.trials * study.training.epochs
    for task in TASKS:
        rows = map(json.loads, (CURVES / f"{task}.jsonl").read_text().splitlines())
        table = {_key(row["params"]): Recorded(row["curve"], row["test"]) for row in rows}
        print(f"\n{task}: {len(table)} configurations, {study.search.trials} trials, {seeds} seeds")
        print("| Method | Epochs | Validation | Test | Epochs to the mark | Share of the peer's |")
        print("| --- | --- | --- | --- | --- | --- |")
        mark = None
        for name, method in METHODS.items():
            runs = [_answers(method(study, table, seed), most) for seed in range(seeds)]
            answers, spent = (np.mean(column, axis=0) for column in zip(*runs, strict=True))
            mark = mark or (answers[-1, 0], spent)
            error = np.std([each[-1, 0] for each, _ in runs], ddof=1) / seeds**0.5
            reached = np.flatnonzero(answers[:, 0] >= mark[0])
            needed = f"{reached[0]} | {reached[0] / mark[1]:.2f}" if len(reached) else "never | "
            scores = f"{100 * answers[-1, 0]:.2f} ± {100 * error:.2f} | {100 * answers[-1, 1]:.2f}"
            print(f"| {name} | {spent:.0f} | {scores} | {needed} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
