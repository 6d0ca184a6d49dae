"""The runs whose weights a study keeps, and which of them is its winner."""

from collections.abc import Sequence
from dataclasses import dataclass

from reca_search.analysis.finals import Finals, Standing
from reca_search.analysis.records import Comparison
from reca_search.store.folder import RunFolder, StudyFolder
from reca_search.store.records import Run, Trial


@dataclass(frozen=True)
class KeptRun:
    """A run whose weights and learned parameters the study stores."""

    name: str
    contender: str
    source: str  # in words: "finals, seed 3"
    folder: RunFolder
    record: Run


def kept_runs(
    folder: StudyFolder,
    finals: Finals,
    verdict: Sequence[Comparison],
    trials: Sequence[Trial],
    leaders: Sequence[Trial],
) -> list[KeptRun]:
    """The finalists, the winner first, and then each contender's best trial.

    To order finalists or seeds by their test scores would bias the score that is stored with the
    winner. So the verdict decides, validation decides the rest, and a finalist is its first seed.
    """
    outcomes = {each.candidate: each.outcome for each in verdict}

    def merit(standing: Standing) -> tuple[object, ...]:
        outcome, trial = outcomes.get(standing.finalist.name), trials[standing.finalist.trial]
        validation = trial.standing if trial.state == "COMPLETE" else ()
        return outcome == "better", not standing.runs[0].diverged, outcome != "worse", validation

    finalists = [
        KeptRun(
            each.finalist.name,
            each.finalist.contender,
            f"finals, seed {finals.seeds[0]}",
            folder.final(each.finalist, finals.seeds[0]),
            each.runs[0],
        )
        for each in sorted(finals.standings, key=merit, reverse=True)
    ]
    return finalists + [
        KeptRun(t.contender, t.contender, f"trial {t.number}", folder.trial(t.number), t)
        for t in leaders
    ]
