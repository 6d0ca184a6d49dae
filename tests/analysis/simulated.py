"""Studies with known effects, made without training. The benchmark uses them too."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from reca_search.activations.registry import ActivationConfig
from reca_search.analysis.stats.comparison import compare
from reca_search.config.domains import Range
from reca_search.config.study import FORMAT
from reca_search.models.registry import ModelConfig
from reca_search.store.folder import RunFolder, StudyFolder
from reca_search.store.records import Finalist, Manifest, Round, Run, Trial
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


def write_finals(
    folder: StudyFolder,
    scores: Mapping[str, Sequence[float | None]],
    references: Mapping[str, str] | None = None,
    learned_sites: Callable[[], list[learned.LearnedSite]] = sites,
) -> Round:
    """Add a round. None is a diverged seed; a first seed's weights hold its score.

    Unless `references` says otherwise, all but relu and swish are candidates, tested against relu.
    """
    if references is None:
        references = {name: "relu" for name in scores if name not in ("relu", "swish")}
    keys = {name: f"key{index}" for index, name in enumerate(scores)}
    finalists = tuple(
        Finalist(
            keys[name],
            name,
            name.partition(" ")[0],
            "candidate" if name in references else "baseline",
            index,
            replace(config(name.partition(" ")[0]), final=True),
            keys.get(references.get(name)),
        )
        for index, name in enumerate(scores)
    )
    finals = Round(finalists, tuple(range(100, 100 + len(next(iter(scores.values()))))))
    folder.write_record(folder.rounds, [*folder.read_rounds(), finals])
    for finalist in finalists:
        for seed, top1 in zip(finals.seeds, scores[finalist.name], strict=True):
            run = folder.final(finalist, seed)
            record = Run(
                config=replace(finalist.config, seed=seed),
                metric=TOP1,
                state="COMPLETE" if top1 else "PRUNED",
                diverged=top1 is None,
                cost=COST,
                history=history([None, top1] if top1 else []),
            )
            folder.write_record(run.record, record)
            if top1 and seed == finals.seeds[0]:
                _keep(folder, run, top1, learned_sites() if finalist.contender == "reca" else [])
    return finals


def simulated_finals(studies, spreads, gain=0.0, shared=0.0, seeds=5, seed=0):
    """Scores as (studies, finalists, seeds). The reference is first, and the next has the gain.

    `spreads`, `gain` and `shared`, the SD of what a seed does to all alike, are in units of 0.4
    points.
    """
    random = np.random.default_rng(seed)
    scores = random.standard_normal((studies, len(spreads), seeds)) * np.array(spreads)[:, None]
    scores += shared * random.standard_normal((studies, 1, seeds))
    scores[:, 1] += gain
    return 0.7 + 0.004 * scores


def false_alarms(studies, looks=(5,)):
    """The share of studies in which any look, each at so many seeds, shows any difference."""
    return np.mean(
        [
            any(
                contrast.outcome != "unclear"
                for look, seeds in enumerate(looks, 1)
                for contrast in compare(study[0, :seeds], study[1:, :seeds], 1e-4, look)
            )
            for study in studies
        ]
    )


def power(studies, look=1):
    """The share of studies in which the first candidate is called better."""
    return np.mean([compare(s[0], s[1:], 1e-4, look)[0].outcome == "better" for s in studies])
