"""The two stages after the search, tuning and the finals, as the runs that they need next.

Every decision follows from the stored runs, so a resumed study takes the same ones.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from reca_search.analysis.evidence import Evidence
from reca_search.analysis.finals import read_finals
from reca_search.config.domains import Domain
from reca_search.config.study import Study
from reca_search.search import finalists, seeds, tuning
from reca_search.store.contest import Contest, Finalist
from reca_search.store.folder import StudyFolder, folder_name
from reca_search.store.records import Manifest, Run, Trial, runs_at_any_rate
from reca_search.training.jobs import KEEP_ALWAYS, KEEP_NEVER, Job

# Added to the search's seed to repeat a close call. The finals' seeds lie between the two.
SECOND_SEED = 10_000


class _NotYetRun(Exception):
    """Tuning cannot go on until some runs have ended."""


class FinalStages:
    """`fits` says whether that many more runs can end within the study's time budget."""

    def __init__(
        self, study: Study, folder: StudyFolder, manifest: Manifest, fits: Callable[[int], bool]
    ) -> None:
        self._study, self._folder, self._manifest, self._fits = study, folder, manifest, fits
        self._tuning_jobs: list[Job] = []
        self.all_entered = False  # whether the search and tuning are over

    def jobs(self, trials: Sequence[Trial], search_is_over: bool) -> list[Job]:
        """The runs to do now. Until the search is over, `trials` are its settled contenders'."""
        stored, chosen = self._folder.read_contest(), finalists.choose(self._study, trials)
        self._tuning_jobs = []
        ready = self._tuned(chosen, trials, stored) if self._study.finals.tune else chosen
        entered: dict[str, Finalist] = {}
        for finalist in ready:
            # Its runs stay where they are, even if its label or the records' format has changed.
            keys = [each.key for each in stored.everyone if each.config == finalist.config]
            key = keys[0] if keys else folder_name(finalist.config)
            entered.setdefault(key, replace(finalist, key=key))
        current = tuple(entered.values())
        self.all_entered = search_is_over and len(ready) == len(chosen)
        if self.all_entered:
            contest = self._planned(stored.among(current))
            wanted = [(each, contest.seeds(each)) for each in current]
        else:
            # Workers that would be idle start on these, so their test scores must be on record.
            contest = stored.among(stored.finalists, current)
            wanted = [(each, self._study.finals.seeds.low) for each in current]
        if contest != stored:
            self._folder.write_record(self._folder.contest, contest)
        return [*self._tuning_jobs, *(job for each in wanted for job in self._final_jobs(*each))]

    def _tuned(
        self, chosen: Sequence[Finalist], trials: Sequence[Trial], stored: Contest
    ) -> list[Finalist]:
        """Those finalists whose rate is known, with that rate."""
        runs, study = [*trials, *self._folder.read_tuning()], self._study
        tuned: list[Finalist] = []
        for finalist in chosen:
            config = finalist.config
            domain = study.training.learning_rate or (config.recipe.learning_rate,)
            # A rate that is chosen stays, or another reference would change finished comparisons.
            rates = [
                each.config.recipe.learning_rate
                for each in stored.everyone
                if each.tuned_over == domain and each.config.at(0) == config.at(0)
            ]
            with suppress(_NotYetRun):
                rate = rates[0] if rates else self._tune(finalist, domain, runs, tuned)
                tuned.append(replace(finalist, config=config.at(rate), tuned_over=domain))
        return tuned

    def _tune(
        self, finalist: Finalist, domain: Domain, runs: Sequence[Run], tuned: Sequence[Finalist]
    ) -> float:
        measure = partial(self._losses, finalist, runs_at_any_rate(finalist.config, runs))
        grid = tuning.Grid.of(domain, finalist.config.recipe.learning_rate)
        losses = tuning.explore(grid, measure)
        reference = next((each.label for each in self._study.baselines), finalist.contender)
        if finalist.contender == reference:
            return tuning.choose_rate(losses, measure, None)
        for each in tuned:
            if (each.contender, each.config.model) == (reference, finalist.config.model):
                return tuning.choose_rate(losses, measure, each.config.recipe.learning_rate)
        raise _NotYetRun

    def _losses(
        self, finalist: Finalist, runs: Sequence[Run], wanted: Sequence[tuple[float, int]]
    ) -> list[float]:
        """A `tuning.Measure`. A trial of the search serves wherever it is the run that is asked."""
        losses = []
        for rate, repeat in wanted:
            seed = self._study.search.seed + repeat * SECOND_SEED
            config = replace(finalist.config.at(rate), seed=seed, final=False)
            if run := next((run for run in runs if run.config == config), None):
                losses.append(math.inf if run.diverged else run.metric.loss(run.history.score()))
            else:
                name = f"tuning of {finalist.name}, rate {rate:.3g}{', again' if repeat else ''}"
                folder = self._folder.tuning(config).path
                self._tuning_jobs.append(Job(name, config, folder, KEEP_NEVER))
        if len(losses) < len(wanted):
            raise _NotYetRun
        return losses

    def _planned(self, contest: Contest) -> Contest:
        """The contest with the looks that its scores call for."""
        settings, metric = self._study.finals, self._manifest.metric
        margin = metric.default_margin if settings.margin is None else settings.margin
        finals = read_finals(self._folder, self._manifest, contest)
        evidence = Evidence.of(finals)
        contest = seeds.first_looks(replace(contest, margin=margin), evidence, settings.seeds)
        while not replace(finals, contest=contest).missing:
            further = seeds.next_looks(contest, evidence, settings.seeds)
            if further == contest or not self._fits(replace(finals, contest=further).missing):
                break
            contest = further
        return contest

    def _final_jobs(self, finalist: Finalist, count: int) -> list[Job]:
        """Its runs that have not ended. The first seed's weights are kept for export."""
        wanted = self._manifest.final_seeds[:count]
        return [
            Job(
                f"final of {finalist.name}, seed {seed}",
                replace(finalist.config, seed=seed),
                self._folder.final(finalist, seed).path,
                KEEP_ALWAYS if seed == wanted[0] else KEEP_NEVER,
            )
            for seed in wanted
            if self._folder.read_final(finalist, seed) is None
        ]
