"""How much training a study comes to."""

from reca_search.config.space import allot, contenders
from reca_search.config.study import Study
from reca_search.search.asha import expected_epochs


def search_epochs(study: Study) -> dict[str, float]:
    """The epochs that each contender is expected to train in the search."""
    shares, epochs, reduction = allot(study), study.training.epochs, study.search.reduction
    rungs = {c.label: study.rungs if c.role == "candidate" else () for c in contenders(study)}
    return {name: expected_epochs(shares[name], epochs, rungs[name], reduction) for name in rungs}


def final_runs(study: Study) -> dict[str, int]:
    """The runs that each contender has in the finals, if all finalists use one model."""
    shares = allot(study)
    finalists = {entry.label: min(study.finals.top, shares[entry.label]) for entry in study.space}
    return {name: study.finals.seeds * finalists.get(name, 1) for name in shares}


def duration(seconds: float) -> str:
    """A length of time, to the precision that an estimate deserves."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}".replace(".0", "")
    return f"{seconds:.0f} s"
