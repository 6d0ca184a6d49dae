"""Notices jobs that wait unusually long, for a worker or for the end of an epoch."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

PATIENCE_SECONDS = 60.0
_FACTOR = 3  # from the longest epoch to the first reminder, and from each reminder to the next
_LONGEST_SILENCE_SECONDS = 3600
_NAMED = 3


@dataclass
class _Wait:
    job: str
    since: float
    place: str | None  # None until it has a worker
    due: float  # the length of wait at which it is next mentioned


class Stalls:
    """What the job of each of Tune's trials is waiting for."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._waits: dict[str, _Wait] = {}
        self._longest_epoch = 0.0

    def begin(self, trial_id: str, job: str, place: str | None = None) -> None:
        """The job now waits for an epoch at `place`, or else for a worker."""
        self._waits[trial_id] = _Wait(job, self._clock(), place, PATIENCE_SECONDS)

    def epoch_ended(self, trial_id: str) -> None:
        wait = self._waits[trial_id]
        self._longest_epoch = max(self._longest_epoch, self._clock() - wait.since)
        self.begin(trial_id, wait.job, wait.place)

    def end(self, trial_id: str) -> None:
        del self._waits[trial_id]

    def _overdue(self, placed: bool) -> str | None:
        """Which jobs have waited for how long, if it is time to say so."""
        now, least = self._clock(), _FACTOR * self._longest_epoch if placed else 0
        waits = [wait for wait in self._waits.values() if bool(wait.place) == placed]
        if all(now - wait.since < max(wait.due, least) for wait in waits):
            return None
        # Jobs that began at about the same time share one line.
        late = [wait for wait in waits if now - wait.since > max(wait.due, least) / 2]
        for wait in late:
            waited = now - wait.since
            wait.due = min(_FACTOR * waited, waited + _LONGEST_SILENCE_SECONDS)
        names = [f"{wait.job} on {wait.place}" if placed else wait.job for wait in late]
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        longest = timedelta(seconds=round(now - min(wait.since for wait in late)))
        return f"{'; '.join(names[:_NAMED])}{more}: waited {longest}"

    def without_worker(self) -> str | None:
        """A line on the jobs that have no worker yet, if one is due."""
        overdue = self._overdue(placed=False)
        return overdue and f"{overdue} for a worker"

    def without_epoch(self) -> str | None:
        """A line on the jobs whose epoch does not end, if one is due."""
        overdue, longest = self._overdue(placed=True), self._longest_epoch
        known = f"the longest so far took {longest:,.1f} s" if longest else "none has ended yet"
        return overdue and f"{overdue} for an epoch to end; {known}"
