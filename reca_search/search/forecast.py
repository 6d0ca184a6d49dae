"""How much training a study comes to."""

from reca_search.config.space import allot, contenders
from reca_search.config.study import Study
from reca_search.search.asha import expected_epochs


def search_epochs(study: Study) -> dict[str, float]:
    """The epochs that each contender is expected to train in the search."""
    shares, epochs = allot(study), study.training.epochs
    return {
        each.label: expected_epochs(
            shares[each.label],
            epochs,
            study.rungs if each.role == "candidate" else (),
            study.search.reduction,
        )
        for each in contenders(study)
    }


def final_runs(study: Study) -> dict[str, int]:
    """The runs that each contender has in the finals, if all finalists use one model."""
    shares = allot(study)
    return {
        each.label: study.finals.seeds
        * (min(study.finals.top, shares[each.label]) if each.role == "candidate" else 1)
        for each in contenders(study)
    }


def most_at_once(study: Study) -> int:
    """The most runs that the study could keep busy."""
    return max(sum(allot(study).values()), sum(final_runs(study).values()))


def duration(seconds: float) -> str:
    """A length of time, to the precision that an estimate deserves."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}".replace(".0", "")
    return f"{seconds:.0f} s"
