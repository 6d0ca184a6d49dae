"""Studies with known effects, made without training. The benchmark uses them too."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from reca_search.activations.registry import ActivationConfig
from reca_search.analysis.evidence import Evidence
from reca_search.config.domains import Range
from reca_search.config.study import FORMAT, SeedPlan
from reca_search.models.registry import ModelConfig
from reca_search.search import seeds, tuning
from reca_search.store.contest import Contest, Finalist
from reca_search.store.folder import RunFolder, StudyFolder
from reca_search.store.records import Manifest, Run, Trial
from reca_search.tasks.images.scoring import TOP1, summarize
from reca_search.tasks.registry import DEFAULT_TASK
from reca_search.training import learned
from reca_search.training.recipes import STANDARD
from reca_search.training.records import Cost, Epoch, History, RunConfig


def data(classes="abcdefghij", test_counts=(1,) * 10):
    details = {"classes": [*classes], "shape": [1, 8, 8], "mean": [0.5], "std": [0.25]}
    return summarize("shapes", "0", (900, 100, 10_000), test_counts, details | {"mirror": False})


DATA = data()
COST = Cost(1000, 1000, 50_000)
LOG_SCALED = ("reca.l2", "training.learning_rate")

# In the order of their planted effects. `reca.l2` has none, and sigmoid is always pruned.
PLANTED = ["activation", "reca.beta", "training.learning_rate", "reca.l2"]


def config(family="reca", seed=0, model="small_cnn"):
    return RunConfig(ActivationConfig(family), ModelConfig(model), STANDARD, seed)


def history(curve: Sequence[float | None]):
    def scores(top1):
        return {"loss": 3 * (1 - top1), "top1": top1, "top5": top1**0.2, "balanced_accuracy": top1}

    return History.of(
        [
            Epoch(number, 2 / number, 0.1, 2.0, None if top1 is None else scores(top1))
            for number, top1 in enumerate(curve, 1)
        ]
    )


def trial(number, contender, curve, state="COMPLETE", params=None, **fields):
    return Trial(
        number=number,
        contender=contender,
        role="baseline" if contender in ("relu", "swish") else "candidate",
        params={"activation": contender, **(params or {})},
        state=state,
        metric=TOP1,
        history=history(curve),
        **{"cost": COST, "config": config(contender), **fields},
    )


def planted_study(seed, count=64, epochs=20, rungs=(2, 6)):
    """A pruned search. Sigmoid costs 8 points, beta spans 7 and the learning rate 3.5."""
    random = np.random.default_rng(seed)
    trials, at_rung = [], {rung: [] for rung in rungs}
    for number in range(count):
        contender = (
            "relu" if number < 3 else str(random.choice(["reca", "reca", "reca", "sigmoid"]))
        )
        rate, beta, l2 = random.random(3).tolist()
        params = {"training.learning_rate": 10 ** (rate - 2)}
        final = 0.70 + 0.035 * rate + random.normal(0, 0.003)
        if contender == "reca":
            params |= {"reca.beta": 2 * beta, "reca.l2": 10 ** (6 * l2 - 9)}
            final += 0.07 * (0.5 - beta)
        if contender == "sigmoid":
            final -= 0.08
        rise = 1 - 0.5 * np.exp(-4 * np.arange(epochs) / epochs)
        curve = (final * rise + random.normal(0, 0.003, epochs)).tolist()
        stop = epochs
        for rung, scores in at_rung.items():
            scores.append(curve[rung - 1])
            behind = contender == "sigmoid" or curve[rung - 1] < np.quantile(scores, 2 / 3)
            if contender != "relu" and behind:
                stop = rung
                break
        state = "COMPLETE" if stop == epochs else "PRUNED"
        trials.append(trial(number, contender, curve[:stop], state, params))
    return trials


def sites(epochs=20, layers=3, shape=(4,)):
    """Sites in which beta is the layer's number, but for a first channel at its bound."""
    inputs = np.linspace(-3, 3, 33, dtype=np.float32)
    share = np.exp(-(inputs**2) / 2)

    def parameter(start, end):
        values = np.full(shape, end, np.float32)
        values[:1] = 0
        path = np.linspace(start, end, epochs + 1)[:, None] * np.float32([0.9, 1, 1.1])
        return learned.LearnedParameter(values, path.astype(np.float32), 0.0)

    return [
        learned.LearnedSite(
            f"stages.{layer}.activation",
            {"alpha": parameter(0.5, 0.4), "beta": parameter(0.05, layer)},
            inputs,
            share / share.sum(),
            inputs.clip(0)[:, None] * np.float32([0.7, 0.8, 0.9]),
        )
        for layer in range(1, layers + 1)
    ]


def _keep(folder: StudyFolder, run: RunFolder, mark: float, learned_sites) -> None:
    folder.write(run.weights, safetensors.numpy.save({"mark": np.array([mark])}))
    folder.write(run.learned, learned.to_bytes(learned_sites))


def write_study(
    path: Path,
    trials: Sequence[Trial],
    name="simulated",
    epochs=20,
    rungs=(2, 6),
    learned_sites: Callable[[], list[learned.LearnedSite]] = sites,
) -> StudyFolder:
    """A study folder, stored as a search stores it. A trial's weights hold its number."""
    folder = StudyFolder(path)

    def named(role):
        return tuple(dict.fromkeys(t.contender for t in trials if t.role == role))

    baselines, families = named("baseline") or ("relu",), named("candidate")
    manifest = Manifest(
        format=FORMAT,
        name=name,
        task=DEFAULT_TASK,
        data=DATA,
        recipe="standard",
        epochs=epochs,
        precision="float32",
        rungs=rungs,
        trials=len(trials),
        seed=0,
        families=families,
        baselines=baselines,
        searched={"reca.l2": [Range(1e-9, 1e-3, True)], LOG_SCALED[1]: [Range(0.01, 0.1, True)]},
    )
    folder.write_record(folder.manifest, manifest)
    for each in trials:
        folder.write_record(folder.trial(each.number).record, each)
    for contender in (*baselines, *families):
        finished = [t for t in trials if t.contender == contender and t.state == "COMPLETE"]
        if best := max(finished, key=lambda t: t.value, default=None):
            kept = learned_sites() if contender == "reca" else []
            _keep(folder, folder.trial(best.number), best.number, kept)
    return folder


def finalist(name, role, trial=0, model="small_cnn"):
    contender = name.partition(" ")[0]
    settings = replace(config(contender, model=model), final=True)
    return Finalist(f"key{trial}", name, contender, role, trial, settings)


def write_finals(
    folder: StudyFolder,
    scores: Mapping[str, Sequence[float | None]],
    learned_sites: Callable[[], list[learned.LearnedSite]] = sites,
) -> Contest:
    """Hold or extend the finals. None is a diverged seed; a first seed's weights hold its score.

    relu and swish are the baselines. A name that ends in "deep" is on another model.
    """
    entered = [
        finalist(
            name,
            "baseline" if name.startswith(("relu", "swish")) else "candidate",
            index,
            "resnet20" if name.endswith("deep") else "small_cnn",
        )
        for index, name in enumerate(scores)
    ]
    finalists = tuple(sorted(entered, key=lambda each: each.role))
    contest = replace(folder.read_contest().among(finalists), margin=0.01)
    count = len(next(iter(scores.values())))
    evidence = Evidence({each.key: np.zeros(count) for each in finalists}, 0, 0)
    contest = seeds.first_looks(contest, evidence, SeedPlan(count, count))
    folder.write_record(folder.contest, contest)
    for each in finalists:
        for seed, top1 in enumerate(scores[each.name], 1):
            run = folder.final(each, seed)
            record = Run(
                config=replace(each.config, seed=seed),
                metric=TOP1,
                state="COMPLETE" if top1 else "PRUNED",
                diverged=top1 is None,
                cost=COST,
                history=history([None, top1] if top1 else []),
            )
            folder.write_record(run.record, record)
            if top1 and seed == 1:
                _keep(folder, run, top1, learned_sites() if each.contender == "reca" else [])
    return contest


def write_tuning(folder: StudyFolder) -> None:
    """Have every finalist tuned to the rate that it has. The highest rate diverges."""
    contest = folder.read_contest()
    tuned = tuple(replace(each, tuned_over=(0.1,)) for each in contest.finalists)
    folder.write_record(folder.contest, replace(contest, finalists=tuned))
    for each, rate in itertools.product(tuned, (0.05, 0.2, 0.4)):
        run = Run(config=replace(each.config.at(rate), final=False), metric=TOP1, state="PRUNED")
        ended = (
            {"diverged": True} if rate > 0.3 else {"state": "COMPLETE", "history": history([0.5])}
        )
        folder.write_record(folder.tuning(run.config).record, replace(run, **ended))


def simulated_finals(studies, spreads, gain=0.0, shared=0.0, seeds=5, seed=0, skewed=()):
    """Scores as (studies, finalists, seeds). The reference is first, and the next has the gain.

    `spreads`, `gain` and `shared`, the SD of what a seed does to all alike, are in units of 0.4
    points. The `skewed` finalists have an exponential tail of poor runs.
    """
    random = np.random.default_rng(seed)
    scores = random.standard_normal((studies, len(spreads), seeds))
    for row in skewed:
        scores[:, row] = 1 - random.standard_exponential((studies, seeds))
    scores *= np.array(spreads)[:, None]
    scores += shared * random.standard_normal((studies, 1, seeds))
    scores[:, 1] += gain
    return 0.7 + 0.004 * scores


def hold_finals(scores, plans=((5, 10),), margin=0.0, resolution=1e-4):
    """Run the finals under each plan in turn, on a row of scores for each finalist.

    Yields, whenever a verdict could be read, each candidate's test against the first row.
    """
    entered = [finalist(f"f{i}", "candidate" if i else "baseline", i) for i in range(len(scores))]
    contest, ended = Contest(tuple(entered), margin=margin), [0] * len(scores)

    def evidence():
        rows = {each.key: row[:n] for each, row, n in zip(entered, scores, ended, strict=True)}
        return Evidence(rows, len(scores) - 1, resolution)

    for plan in map(SeedPlan._make, plans):
        before, contest = None, seeds.first_looks(contest, evidence(), plan)
        while contest != before:
            ended = [max(n, contest.seeds(each)) for each, n in zip(entered, ended, strict=True)]
            yield [evidence().test(contest, each, entered[0]) for each in entered[1:]]
            before, contest = contest, seeds.next_looks(contest, evidence(), plan)


def false_claims(studies, plans=((5, 10),)):
    """The share of studies in which any verdict ever calls a candidate better or worse."""
    return np.mean(
        [
            any(t.outcome in ("better", "worse") for tests in hold_finals(s, plans) for t in tests)
            for s in studies
        ]
    )


def last_tests(studies, plans=((5, 10),), margin=0.0):
    """The first candidate's test in each study's last verdict."""
    return [[*hold_finals(study, plans, margin)][-1][0] for study in studies]


def share(tests, outcome):
    return np.mean([test.outcome == outcome for test in tests])


def dealt_study(losses, scores, start, random, shift=0, choose=tuning.choose_rate):
    """Tuning and finals for two contenders that are one function, on seeds dealt to each.

    `losses` and `scores` have a row for each seed and a column for each rate. The second contender
    needs rates `shift` columns lower. Returns whether they were called different, and the number
    of runs that tuning took.
    """
    rate, rows, runs = None, [], set()
    for side, dealt in enumerate(random.permutation(len(scores))[:24].reshape(2, 12)):
        rates = tuple(2.0 ** (column - shift * side) for column in range(scores.shape[1]))

        def measure(wanted, side=side, dealt=dealt, rates=rates):
            runs.update((side, *each) for each in wanted)
            return [losses[dealt[k], rates.index(r)] if r in rates else math.inf for r, k in wanted]

        middle = np.clip(start + shift * side, 1, len(rates) - 2)
        grid = tuning.Grid(rates, rates[middle - 1 : middle + 2])
        rate = choose(tuning.explore(grid, measure), measure, rate)
        rows.append(scores[dealt[2:], rates.index(rate)])
    return false_claims([np.array(rows)]), len(runs) / 2
