"""Who goes to the finals, and on which seeds."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, replace

from reca_search.config.domains import is_fixed
from reca_search.config.space import Contender, contenders, default_value
from reca_search.config.study import Study
from reca_search.models.registry import ModelConfig
from reca_search.store.folder import StudyFolder
from reca_search.store.records import Finalist, Round, Trial
from reca_search.training.jobs import KEEP_ALWAYS, KEEP_NEVER, Job


def _ranked(contender: Contender, trials: Sequence[Trial]) -> list[Trial]:
    """The contender's trials within today's space: the finished ones by score, then the rest."""
    own = [t for t in trials if t.contender == contender.label and contender.allows(t.config)]
    finished = [trial for trial in own if trial.state == "COMPLETE"]
    finished.sort(key=lambda trial: trial.standing, reverse=True)
    return finished + [trial for trial in own if trial.state != "COMPLETE"]


def _on_model(study: Study, model: ModelConfig) -> str:
    entry = next(each for each in study.model if each.key == model.name)
    varied = [
        f"{k} {v}" for k, v in model.settings.items() if not is_fixed(entry.domains.get(k, (v,)))
    ]
    return f" on {entry.label}" + (f" ({', '.join(varied)})" if varied else "")


def _finalist(
    trial: Trial, name: str, earlier: Sequence[Finalist], reference: str | None = None
) -> Finalist:
    config = replace(trial.config, final=True)
    digest = hashlib.sha256(json.dumps(asdict(config), sort_keys=True).encode()).hexdigest()
    stem = re.sub(r"\W+", "_", str(trial.params["activation"]), flags=re.ASCII)
    # Its runs stay where they are, even if its label or the records' format has changed.
    key = next((each.key for each in earlier if each.config == config), f"{stem}-{digest[:10]}")
    return Finalist(key, name, trial.contender, trial.role, trial.number, config, reference)


def _baseline_on(model: ModelConfig, baseline: Contender, ranked: list[Trial]) -> Trial:
    """The baseline's best trial on `model`, or failing that its best, moved to that model."""
    tuned = [t for t in ranked if t.config.model == model and t.value is not None]
    best = (tuned or ranked)[0]
    # The recipe's optimizer and defaults can depend on the model.
    searched = {f"training.{name}": value for name, value in asdict(best.config.recipe).items()}
    searched["model"] = next(m.name for m in baseline.study.model if m.key == model.name)
    config = baseline.draw(lambda name, *rest: searched.get(name, default_value(name, *rest)))
    return replace(best, config=replace(config, model=model))


def choose(study: Study, trials: Sequence[Trial], rounds: Sequence[Round]) -> Round:
    """Each family's best, and every baseline on each model that one of those uses.

    Only validation scores decide. A family with no finished trial has no finalist.
    """
    ranked = [(each, _ranked(each, trials)) for each in contenders(study)]
    candidates = [
        (place, trial)
        for contender, own in ranked
        for place, trial in enumerate(own[: study.finals.top])
        if contender.role == "candidate" and trial.value is not None
    ]
    baselines = [(each, own) for each, own in ranked if each.role == "baseline" and own]
    models: list[ModelConfig] = []
    for trial in [trial for _, trial in candidates] or [own[0] for _, own in baselines[:1]]:
        if trial.config.model not in models:
            models.append(trial.config.model)

    earlier = [finalist for each in rounds for finalist in each.finalists]
    finalists: dict[str, Finalist] = {}
    for model in models:
        suffix = _on_model(study, model) if len(models) > 1 else ""
        rivals = [
            _finalist(_baseline_on(model, b, own), b.label + suffix, earlier)
            for b, own in baselines
        ]
        finalists |= {rival.key: rival for rival in rivals}
        for place, trial in candidates:
            if trial.config.model == model:
                name = trial.contender + (f" #{place + 1}" if place else "") + suffix
                finalist = _finalist(trial, name, earlier, rivals[0].key if rivals else None)
                finalists.setdefault(finalist.key, finalist)
    # The search's own seed chose these configurations, so it is not used again.
    seeds = range(study.search.seed + 1, study.search.seed + 1 + study.finals.seeds)
    return Round(tuple(finalists.values()), tuple(seeds))


def hold(folder: StudyFolder, finals: Round) -> None:
    """Record a round. Each one that differs from the last is another look at the test split."""
    rounds = folder.read_rounds()

    def content(each: Round) -> object:
        return {(f.key, f.reference) for f in each.finalists}, each.seeds

    # An unfinished round gave no verdict, so it has spent none of the error rate.
    if rounds and (folder.missing(rounds[-1]) or content(rounds[-1]) == content(finals)):
        rounds.pop()
    folder.write_record(folder.rounds, [*rounds, finals])


def jobs(folder: StudyFolder, finals: Round) -> list[Job]:
    """The round's runs that have not ended. The first seed's weights are kept for export."""
    return [
        Job(
            f"final of {finalist.name}, seed {seed}",
            replace(finalist.config, seed=seed),
            folder.final(finalist, seed).path,
            KEEP_ALWAYS if seed == finals.seeds[0] else KEEP_NEVER,
        )
        for finalist, seed in folder.missing(finals)
    ]
