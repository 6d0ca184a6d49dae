"""The trained networks that a study keeps."""

from collections.abc import Sequence
from dataclasses import dataclass

from reca_search.analysis.finals import Finals
from reca_search.store.folder import RunFolder, StudyFolder
from reca_search.store.records import Trial
from reca_search.training.records import RunConfig


@dataclass(frozen=True)
class Network:
    """A run whose weights and learned parameters the study stores."""

    name: str
    contender: str
    source: str  # in words: "finals, seed 3"
    run: RunFolder
    config: RunConfig
    test_top1: float | None


def kept_networks(folder: StudyFolder, finals: Finals, leaders: Sequence[Trial]) -> list[Network]:
    """The finalists by their mean test score, then each contender's best trial.

    A finalist is its first seed: to take its best seed would be to select on the test split.
    """
    finalists = [
        Network(
            each.finalist.name,
            each.finalist.contender,
            f"finals, seed {finals.seeds[0]}",
            folder.final(each.finalist, finals.seeds[0]),
            each.runs[0].config,
            float(each.top1[0]),
        )
        for each in finals.standings
    ]
    return finalists + [
        Network(
            t.contender, t.contender, f"trial {t.number}", folder.trial(t.number), t.config, None
        )
        for t in leaders
    ]
