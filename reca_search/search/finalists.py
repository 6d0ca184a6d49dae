"""Who goes to tuning and the finals. Only validation scores decide."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np

from reca_search.config.domains import is_fixed
from reca_search.config.space import Contender, contenders, default_value
from reca_search.config.study import Study
from reca_search.models.registry import ModelConfig
from reca_search.store.contest import Finalist
from reca_search.store.records import Trial

LOSS_WEIGHT = 0.75


def steadied(scores: Sequence[float], losses: Sequence[float]) -> list[float]:
    """Each score, drawn towards the one that its loss predicts among these trials.

    An accuracy on a small validation split is largely luck. The loss has less of it, but rewards
    calibration too, so neither decides alone.
    """
    if len(set(losses)) < 3:
        return list(scores)
    predicted = np.polynomial.Polynomial.fit(losses, scores, 1)(np.array(losses))
    return list((1 - LOSS_WEIGHT) * np.array(scores) + LOSS_WEIGHT * predicted)


def _best_first(trials: Sequence[Trial]) -> list[Trial]:
    """The finished ones of these trials."""
    finished = [trial for trial in trials if trial.state == "COMPLETE"]
    ranks = [trial.rank() for trial in finished]
    merits = steadied([score for score, _ in ranks], [loss for _, loss in ranks])
    # Rounding keeps the fit's own error from breaking a tie.
    order = sorted(
        zip(merits, finished, strict=True), key=lambda m: (round(m[0], 9), m[1].standing)
    )
    return [trial for _, trial in reversed(order)]


def _on_model(study: Study, model: ModelConfig) -> str:
    entry = next(each for each in study.model if each.key == model.name)
    varied = [
        f"{k} {v}" for k, v in model.settings.items() if not is_fixed(entry.domains.get(k, (v,)))
    ]
    return f" on {entry.label}" + (f" ({', '.join(varied)})" if varied else "")


def _best_on(model: ModelConfig, contender: Contender, trials: Sequence[Trial]) -> Trial:
    """The best of these trials on `model`, or failing that the best of all, moved to that model."""
    on_model = [trial for trial in trials if trial.config.model == model]
    best = (_best_first(on_model) or _best_first(trials) or trials)[0]
    # The recipe's optimizer and defaults can depend on the model.
    searched = {f"training.{name}": value for name, value in asdict(best.config.recipe).items()}
    searched["model"] = next(m.name for m in contender.study.model if m.key == model.name)
    config = contender.draw(lambda name, *rest: searched.get(name, default_value(name, *rest)))
    return replace(best, config=replace(config, model=model, activation=best.config.activation))


def _candidates(family: Contender, own: Sequence[Trial]) -> Iterator[tuple[str, Trial]]:
    """The family's best trials, or with `finals.by` those of each level, under their names."""
    ranked, top = _best_first(own), family.study.finals.top
    for level in family.levels or (None,):
        of_level = [trial for trial in ranked if family.level(trial.config) == level]
        for place, trial in enumerate(of_level[:top]):
            if level is not None and trial.config.model != ranked[0].config.model:
                # Levels are compared with each other, so they must share a model.
                trial = _best_on(ranked[0].config.model, family, [trial] if place else of_level)
            yield family.level_name(level) + (f" #{place + 1}" if place else ""), trial


def choose(study: Study, trials: Sequence[Trial]) -> list[Finalist]:
    """Each family's best, after every baseline on each model that one of those uses.

    A family with no finished trial has no finalist.
    """
    own = [
        (each, [t for t in trials if t.contender == each.label and each.allows(t.config)])
        for each in contenders(study)
    ]
    candidates = [c for each, ts in own if each.role == "candidate" for c in _candidates(each, ts)]
    baselines = [(each, ts) for each, ts in own if each.role == "baseline" and ts]
    leading = [t for _, t in candidates] or [(_best_first(ts) or ts)[0] for _, ts in baselines[:1]]
    models = list({repr(trial.config.model): trial.config.model for trial in leading}.values())
    finalists: list[Finalist] = []
    for model in models:
        suffix = _on_model(study, model) if len(models) > 1 else ""
        rivals = [(each.label, _best_on(model, each, ts)) for each, ts in baselines]
        for name, trial in (*rivals, *candidates):
            if trial.config.model == model:
                config = replace(trial.config, final=True)
                finalists.append(
                    Finalist("", name + suffix, trial.contender, trial.role, trial.number, config)
                )
    return finalists
