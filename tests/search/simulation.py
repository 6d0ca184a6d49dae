"""The driver's side of a study, on Optuna's real storage, with formulas in place of training."""

import math
from contextlib import closing

import optuna

from reca_search.cluster.resources import ResourcePlan
from reca_search.config.reading import read_study
from reca_search.search.sampler import Sampler
from reca_search.search.scheduler import Scheduler
from reca_search.search.trials import Search, carried_over
from reca_search.store.folder import StudyFolder
from reca_search.store.optuna_view import Storage
from reca_search.store.trials import read_trials
from reca_search.training.jobs import Report
from reca_search.training.records import Cost, Epoch, Score

optuna.logging.set_verbosity(optuna.logging.ERROR)

STUDY = """
data: {dataset: digits}
model: small_cnn
training: {epochs: 6}
space:
  reca: {beta: {low: 0, high: 2}, granularity: [channel, neuron]}
  rrelu: {width: [matched, full]}
baselines: [relu, {prelu: {granularity: neuron}}]
search: {trials: 12, grace_epochs: 1}
finals: {seeds: 2}
"""


def peak_at_beta_one(config, epoch):
    return 0.9 - 0.1 * abs(config.activation.settings.get("beta", 0.5) - 1) - 0.1 / epoch


class Killed(Exception):
    pass


class Simulation:
    def __init__(self, path):
        self.folder = StudyFolder(path / "study")
        self.file = path / "study.yaml"
        self.file.write_text(STUDY)
        self.notes, self.started, self.epochs = [], [], 0

    def note(self, text):
        self.notes.append(text)

    def advanced(self, scheduler):
        pass

    def ended(self, scheduler, job, report):
        pass

    @property
    def trials(self):
        return read_trials(self.folder.database)

    def run(self, overrides=None, score=peak_at_beta_one, plan=None, kill_after=math.inf):
        """`score` gives a top-1, or the name of an outcome, or "death"."""
        study = read_study(self.file, overrides)
        trials = carried_over(study, self.trials)
        database = self.folder.database
        with closing(Storage(database) if trials else Storage.create(database, "s")) as storage:
            search = Search(study, self.folder, storage, Sampler(study, trials), trials)
            self.scheduler = Scheduler(search, self.folder, plan or ResourcePlan("cpu", 1, 1), self)
            done = {}
            while not self.scheduler.done:
                while job := self.scheduler.start():
                    self.started.append(job)
                    saved = job.folder.checkpoint
                    done[job.folder] = int(saved.read_text()) if saved.exists() else 0
                for running in list(self.scheduler.running.values()):
                    if self.epochs >= kill_after:
                        raise Killed
                    self.epochs += 1
                    done[running.job.folder] += 1
                    self._epoch(running.job, done[running.job.folder], score)
        return self.trials

    def _epoch(self, job, number, score):
        outcome = score(job.config, number)
        if outcome == "death":
            return self.scheduler.lost(job, "its worker died")
        if isinstance(outcome, str):
            return self.scheduler.goes_on(job, Report(outcome, (), None, "here", f"{outcome}!"))
        history = tuple(
            Epoch(n, 1.0, 0.1, 1.0, Score(1.0, peak_at_beta_one(job.config, n), 1.0))
            for n in range(1, number)
        )
        history += (Epoch(number, 1.0, 0.1, 1.0, Score(1.0, outcome, 1.0)),)
        last = number == job.config.recipe.epochs
        kept = b"kept" if last and outcome > job.keep_above else None
        saved = str(number).encode() if number % 2 == 0 else None
        report = Report(
            "finished" if last else "running",
            history,
            Cost(3, 2, 1),
            "here",
            "",
            "",
            saved,
            kept,
            kept,
        )
        return self.scheduler.goes_on(job, report)
