"""How much training each stage of a study comes to."""

from dataclasses import dataclass

from reca_search.config.space import Contender, allot, contenders
from reca_search.config.study import Study
from reca_search.search import asha, tuning
from reca_search.settings import counted

# Tuning runs of a finalist beyond its first rates, as measured in docs/statistics.md.
FURTHER_TUNING = 2


@dataclass(frozen=True)
class Stage:
    """What a stage is to do, and the epochs that each contender is expected to train in it."""

    name: str
    plan: str
    epochs: dict[str, float]

    @property
    def total(self) -> float:
        return sum(self.epochs.values())

    def __str__(self) -> str:
        cost = f"; about {self.total:,.0f} epochs" if self.total else ""
        return f"{self.name}: {self.plan}{cost}"


def _search(study: Study) -> Stage:
    shares, rungs = allot(study), ", ".join(map(str, study.rungs))

    def epochs(each: Contender) -> float:
        groups, stops = each.rung_groups, study.rungs if each.role == "candidate" else ()
        trials, spared = shares[each.label] / groups, asha.spared(len(each.openers)) / groups
        return groups * asha.expected_epochs(
            trials, study.training.epochs, stops, study.search.reduction, spared
        )

    pruning = f"weak ones stopped at epoch {rungs}" if rungs else "no pruning"
    plan = f"{counted(sum(shares.values()), 'trial')}, {pruning}"
    if study.training.steps:
        plan += f"; a run is {contenders(study)[0].draw().recipe.length}"
    return Stage("Search", plan, {each.label: epochs(each) for each in contenders(study)})


def finalists(study: Study) -> dict[str, int]:
    """How many each contender has, if all use one model."""
    shares, top = allot(study), study.finals.top
    return {
        c.label: 1 if c.role == "baseline" else min(top * (len(c.levels) or 1), shares[c.label])
        for c in (contenders(study) if study.finals.seeds.low else ())
    }


def stages(study: Study) -> tuple[Stage, Stage, Stage]:
    """The search, tuning and the finals."""
    entered, (low, high) = finalists(study), study.finals.seeds
    if not entered:
        return _search(study), Stage("Tuning", "none", {}), Stage("Finals", "none", {})

    def epochs(runs: dict[str, float]) -> dict[str, float]:
        return {name: count * entered[name] * study.training.epochs for name, count in runs.items()}

    count, tuned = sum(entered.values()), Stage("Tuning", "none, so the rate is shared", {})
    if study.finals.tune:
        rates = len(tuning.Grid.of(study.training.learning_rate or (1.0,), 1.0).first)
        plan = f"{rates} or more learning rates for each of {counted(count, 'finalist')}"
        # One of them is a trial of the search.
        tuned = Stage("Tuning", plan, epochs(dict.fromkeys(entered, rates - 1 + FURTHER_TUNING)))
    more = f", and up to {high} where that may settle a comparison" if high > low else ""
    plan = f"{counted(count, 'finalist')} on {counted(low, 'seed')}{more}"
    # Further baselines get more seeds only once a candidate has beaten the reference.
    runs = dict.fromkeys(entered, (low + 2 * high) / 3) | {
        b.label: low for b in study.baselines[1:]
    }
    return _search(study), tuned, Stage("Finals", plan, epochs(runs))


def duration(seconds: float) -> str:
    """A length of time, to the precision that an estimate deserves."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}".replace(".0", "")
    return f"{seconds:.0f} s"
