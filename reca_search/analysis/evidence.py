"""The finals' scores, and the test of each pair of finalists on them."""

from collections.abc import Mapping
from dataclasses import dataclass

from reca_search.analysis.finals import Array, Finals
from reca_search.analysis.stats.comparison import PairedTest
from reca_search.store.contest import Contest, Finalist


@dataclass(frozen=True)
class Evidence:
    """`scores` has each finalist's test scores under its key, signed so that higher is better."""

    scores: Mapping[str, Array]
    candidates: int
    resolution: float

    @classmethod
    def of(cls, finals: Finals) -> "Evidence":
        scores = {key: finals.data.metric.sign * s.scores for key, s in finals.by_key.items()}
        return cls(scores, finals.candidates, finals.data.resolution)

    def shared_seeds(self, first: Finalist, second: Finalist) -> int:
        return min(len(self.scores[first.key]), len(self.scores[second.key]))

    def test(self, contest: Contest, candidate: Finalist, rival: Finalist) -> PairedTest | None:
        """The pair's test at its last look whose runs have ended, if there is one."""
        ended = self.shared_seeds(candidate, rival)
        looks = tuple(k for k in contest.pairing(candidate, rival).looks if k.seeds <= ended)
        if not looks:
            return None
        seeds, count = looks[-1].seeds, self.candidates
        gains = self.scores[candidate.key][:seeds] - self.scores[rival.key][:seeds]
        # Each baseline's comparisons are a family, and so are those between candidates.
        tests = count if rival.role == "baseline" else count * (count - 1) // 2
        return PairedTest(gains, looks, tests, contest.margin, self.resolution)
