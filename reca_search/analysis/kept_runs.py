"""The runs whose weights a study keeps, and which of them is its winner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from reca_search.analysis.finals import Finals, Standing
from reca_search.store.folder import RunFolder, StudyFolder
from reca_search.store.records import Run, Trial

if TYPE_CHECKING:
    from reca_search.analysis.verdict import Verdict


@dataclass(frozen=True)
class KeptRun:
    """A run whose weights and learned parameters the study stores."""

    name: str
    contender: str
    source: str  # in words: "finals, seed 3"
    folder: RunFolder
    record: Run


def by_validation(finals: Finals, trials: Sequence[Trial]) -> list[Standing]:
    """The finalists by their trials' validation scores, best first."""

    def merit(standing: Standing) -> tuple[object, ...]:
        trial = trials[standing.finalist.trial]
        return trial.standing if trial.state == "COMPLETE" else ()

    return sorted(finals.standings, key=merit, reverse=True)


def kept_runs(
    folder: StudyFolder,
    finals: Finals,
    verdict: "Verdict",
    trials: Sequence[Trial],
    leaders: Sequence[Trial],
) -> list[KeptRun]:
    """The finalists, the winner first, and then each contender's best trial.

    To order finalists or seeds by their test scores would bias the score that is stored with the
    winner. So the verdict decides, validation decides the rest, and a finalist is its first seed.
    """
    outcomes = {each.candidate: each.outcome for each in verdict}
    # A reference that is only kept, for want of a winner, has not been shown to be the best.
    chosen = set(verdict.headlines) - {each.baseline for each in verdict}

    def merit(standing: Standing) -> tuple[bool, ...]:
        name, trained = standing.finalist.name, not standing.runs[0].diverged
        return (
            name in chosen,
            outcomes.get(name) == "better",
            trained,
            outcomes.get(name) != "worse",
        )

    finalists = [
        KeptRun(
            each.finalist.name,
            each.finalist.contender,
            f"finals, seed {finals.seeds[0]}",
            folder.final(each.finalist, finals.seeds[0]),
            each.runs[0],
        )
        for each in sorted(by_validation(finals, trials), key=merit, reverse=True)
    ]
    return finalists + [
        KeptRun(t.contender, t.contender, f"trial {t.number}", folder.trial(t.number), t)
        for t in leaders
    ]
