"""Proposes the next trial: a fair turn for each contender, and TPE within it."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.trial import TrialState

from reca_search.config.domains import Domain, is_fixed
from reca_search.config.space import Contender, contenders, on_its_axis, random_value, searched
from reca_search.config.study import Study
from reca_search.search import asha
from reca_search.settings import Scalar
from reca_search.store.optuna_view import distribution
from reca_search.store.records import Trial
from reca_search.tasks.metric import Metric
from reca_search.training.records import RunConfig

RANDOM_TRIALS = 10  # of each contender, before TPE has enough to go on


def _suggest(trial: optuna.Trial, name: str, domain: Domain) -> Any:
    if isinstance(domain, tuple):
        return trial.suggest_categorical(name, domain)
    if domain.integer:
        return trial.suggest_int(name, int(domain.low), int(domain.high), log=domain.log)
    return trial.suggest_float(name, domain.low, domain.high, log=domain.log)


@dataclass
class _Arm:
    """One contender's own view of the search, in which TPE sees no other contender."""

    contender: Contender
    view: optuna.Study
    trials: list[int] = field(default_factory=list)
    tried: set[frozenset[tuple[str, Scalar]]] = field(default_factory=set)
    tried_by_level: Counter[Scalar | None] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        domains = self.contender.domains.items()
        self.distributions = {name: distribution([d]) for name, d in domains if not is_fixed(d)}

    def identity(self, config: RunConfig) -> frozenset[tuple[str, Scalar]]:
        return frozenset(self.contender.parameters(config).items())

    def open(self, config: RunConfig) -> optuna.Trial:
        """Enter a configuration as running, which makes TPE look elsewhere meanwhile."""
        params = {
            k: v for k, v in self.contender.parameters(config).items() if k in self.distributions
        }
        self.view.enqueue_trial(params)
        return self.view.ask({name: self.distributions[name] for name in params})


class Sampler:
    """Left to choose the family, TPE would spend the trials on baselines, which are never pruned.

    So the contender with the fewest trials goes next, until it has no new configuration left.
    """

    def __init__(self, study: Study, metric: Metric, history: Sequence[Trial] = ()) -> None:
        self._seed, self._metric = study.search.seed, metric
        self._searched = searched(study)
        self._arms = {
            each.label: _Arm(each, optuna.create_study(direction=metric.direction))
            for each in contenders(study)
        }
        self._running: dict[int, optuna.Trial] = {}
        for trial in history:
            self._enter(trial)
            if trial.state != "RUNNING":
                self.learn(trial)

    def _enter(self, trial: Trial) -> None:
        for label, arm in self._arms.items():
            own = label == trial.contender
            # A baseline always gets its own trial. A family skips what anyone has trained.
            if (own or arm.contender.role == "candidate") and arm.contender.allows(trial.config):
                if (identity := arm.identity(trial.config)) not in arm.tried:
                    arm.tried.add(identity)
                    arm.tried_by_level[arm.contender.level(trial.config)] += 1
                if own:
                    arm.trials.append(trial.number)
                    self._running[trial.number] = arm.open(trial.config)

    def _open_arms(self) -> list[_Arm]:
        return [arm for arm in self._arms.values() if len(arm.tried) < arm.contender.size]

    def untried(self) -> list[str]:
        """The contenders that still wait for their first trial."""
        return [arm.contender.label for arm in self._open_arms() if not arm.trials]

    def needed(self) -> int:
        """How many more trials it takes until every contender and every level has had one."""
        return sum(
            sum(not arm.tried_by_level[level] for level in arm.contender.levels) or not arm.trials
            for arm in self._open_arms()
        )

    def rivals(self, trial: Trial, trials: Sequence[Trial]) -> list[Trial]:
        """The trials that a rung compares it with. There are none for one that is spared."""
        arm = self._arms[trial.contender]
        group, spared = arm.contender.rung_group, asha.spared(len(arm.contender.openers))
        if trial.role == "baseline" or trial.number in arm.trials[:spared]:
            return []
        level, rate = group(trial.config)
        others = (trials[number] for number in arm.trials if number != trial.number)
        at_its_rate = [other for other in others if group(other.config)[1] == rate]
        of_its_level = [other for other in at_its_rate if group(other.config)[0] == level]
        # One trial, which has the defaults, is too few to judge by.
        return of_its_level if len(of_its_level) > 1 else at_its_rate

    def remaining(self) -> float:
        """How many configurations have not been tried."""
        return sum(arm.contender.size - len(arm.tried) for arm in self._open_arms())

    def propose(self, number: int) -> Trial:
        """Trial `number`. It depends only on the seed, the number and the trials so far."""
        arm = min(self._open_arms(), key=lambda each: len(each.trials))
        # The levels have equally many configurations, so the least tried has some left.
        level = min(arm.contender.levels or (None,), key=arm.tried_by_level.__getitem__)
        generator = random.Random(f"{self._seed}/{number}")
        openers = (each for each in arm.contender.openers if arm.identity(each) not in arm.tried)
        config = next(openers, None) or self._by_tpe(arm, level, generator)
        while arm.identity(config) in arm.tried:
            config = arm.contender.draw(arm.contender.at_level(level, random_value(generator)))
        params = {
            name: value
            for name, value in arm.contender.parameters(config).items()
            if name in self._searched and on_its_axis(value, self._searched[name])
        }
        trial = Trial(
            config=config,
            metric=self._metric,
            number=number,
            contender=arm.contender.label,
            role=arm.contender.role,
            params=params,
        )
        self._enter(trial)
        return trial

    def _by_tpe(self, arm: _Arm, level: Scalar | None, generator: random.Random) -> RunConfig:
        arm.view.sampler = optuna.samplers.TPESampler(
            seed=generator.getrandbits(32), n_startup_trials=RANDOM_TRIALS
        )
        question = arm.view.ask()
        config = arm.contender.draw(
            arm.contender.at_level(level, lambda name, domain, _: _suggest(question, name, domain))
        )
        # The answer may be a repeat, so it counts only once it is entered as a trial.
        arm.view.tell(question, state=TrialState.FAIL)
        return config

    def learn(self, trial: Trial) -> None:
        """Take in how a trial ended."""
        entered = self._running.pop(trial.number, None)
        if entered is None:
            return
        if trial.state == "PRUNED":
            # TPE ranks pruned trials by how far they got, then by score; NaN at the start is last.
            step = 0 if trial.diverged else len(trial.curve)
            entered.report(trial.curve[-1] if step else math.nan, step)
        entered.study.tell(entered, trial.value, state=TrialState[trial.state])
