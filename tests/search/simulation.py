"""The driver's side of a study, on Optuna's real storage, with formulas in place of training."""

import math
from dataclasses import replace

import optuna

from reca_search.cluster.resources import ResourcePlan
from reca_search.search.driver import open_scheduler
from reca_search.store.folder import RunFolder, StudyFolder
from reca_search.store.opening import locked, read_for_folder
from reca_search.training.jobs import Report
from reca_search.training.records import Cost, Epoch, History
from tests.analysis.simulated import DATA

optuna.logging.set_verbosity(optuna.logging.ERROR)

STUDY = """
data: {dataset: digits}
model: small_cnn
training: {epochs: 6}
space:
  reca: {beta: {low: 0, high: 2}, granularity: [channel, neuron], learning_rate: shared}
  rrelu: {width: [matched, full]}
baselines: [relu, {prelu: {granularity: neuron}}]
search: {trials: 12, grace_epochs: 1}
finals: {seeds: 2, tune: false}
"""


def peak_at_beta_one(config, epoch):
    return 0.9 - 0.1 * abs(config.activation.settings.get("beta", 0.5) - 1) - 0.1 / epoch


def rates_of(simulation):
    finalists = simulation.folder.read_contest().finalists
    return {each.name: each.config.recipe.learning_rate for each in finalists}


class Killed(Exception):
    pass


class Simulation:
    def __init__(self, path):
        self.folder = StudyFolder(path / "study")
        self.file = path / "study.yaml"
        self.file.write_text(STUDY)
        self.data = DATA
        self.notes, self.started, self.epochs = [], [], 0
        self._scores = {}

    def note(self, text):
        self.notes.append(text)

    def advanced(self, scheduler):
        pass

    def ended(self, scheduler, job, report):
        pass

    @property
    def trials(self):
        return self.folder.read_trials()

    def run(
        self,
        overrides=None,
        score=peak_at_beta_one,
        plan=None,
        kill_after=math.inf,
        overwrite=False,
    ):
        """`score` gives a top-1, or all the scores, or the name of an outcome, or "death"."""
        study, path = read_for_folder(self.file, overrides, self.folder.path, overwrite)
        plan = plan or ResourcePlan("cpu", 1, 1)
        with (
            locked(path) as folder,
            open_scheduler(study, self.file, self.data, plan, folder, overwrite, self) as scheduler,
        ):
            self.scheduler = scheduler
            done = {}
            while not self.scheduler.done:
                while job := self.scheduler.start():
                    self.started.append(job)
                    saved = RunFolder(job.folder).checkpoint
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
            return self.scheduler.goes_on(job, Report(outcome, message=f"{outcome}!"))
        values = [*(self._scores[job.folder, n] for n in range(1, number)), outcome]
        self._scores[job.folder, number] = outcome
        scores = [v if isinstance(v, dict) else {"loss": 1.0, "top1": v} for v in values]
        history = History.of([Epoch(n, 1.0, 0.1, 1.0, each) for n, each in enumerate(scores, 1)])
        report = Report("running", history, Cost(3, 2, 1), "here")
        if number == job.config.recipe.epochs:
            kept = b"kept" if self.data.metric.rank(scores[-1]) >= job.keep_from else None
            report = replace(report, outcome="finished", weights=kept, learned=kept)
        elif number % 2 == 0:
            report = replace(report, checkpoint=str(number).encode())
        return self.scheduler.goes_on(job, report)
