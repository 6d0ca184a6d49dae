"""Folders and exports that release 0.2.0, or an earlier one, wrote."""

import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import optuna
import pytest
import torch

import reca_search
from reca_search import InputError, files
from reca_search.analysis.export import export
from reca_search.analysis.report.writing import write_report
from reca_search.store.opening import open_folder
from reca_search.store.optuna_view import connect
from tests.search.simulation import Killed

STORED = Path(__file__).parents[1] / "stored"
LOGITS = [0.2869, 0.4330, -0.0984]  # the first that 0.2.0 gave with its export, for a grey image


@pytest.fixture
def built_in(tmp_path):
    return shutil.copytree(STORED / "format-1", tmp_path / "built_in")


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(STORED / "format-1-own-code", tmp_path / "project")


@pytest.fixture
def resumed(simulation, project):
    """The study of the user's own code, to be extended with formulas in place of training."""
    simulation.file, simulation.folder = project / "mine.yaml", open_folder(project / "results")
    simulation.data = simulation.folder.read_manifest().data
    return simulation


def logits(path):
    return reca_search.load_model(path, True)(torch.full((1, 1, 8, 8), 0.5))[0, :3].tolist()


def contents(path):
    return {each: each.read_bytes() for each in path.rglob("*") if each.is_file()}


def test_it_opens_whole_and_as_optuna_reads_it(built_in, tmp_path):
    before, results = contents(built_in), reca_search.load(built_in)
    assert [(v.candidate, v.baseline, v.seeds) for v in results.verdict] == [("reca", "relu", 2)]
    assert len(results.learned_parameters()) == 4 * 3
    assert len(reca_search.load_model(export(results, tmp_path / "out")).classes) == 10
    assert contents(built_in) == before
    theirs = optuna.load_study(study_name=None, storage=connect(built_in / "optuna.db")).trials
    assert [(t.state, t.params, t.curve) for t in results.records] == [
        (t.state.name, t.params, tuple(t.intermediate_values.values())) for t in theirs
    ]


def test_a_reader_leaves_a_writers_journal_alone(built_in, tmp_path):
    """The copy has no locks, as a folder has on a file system that does not share them."""
    with closing(sqlite3.connect(built_in / "optuna.db")) as writer:
        writer.execute("PRAGMA cache_size = 1")
        writer.execute("UPDATE trials SET state = 'FAIL'")
        writer.execute("UPDATE trial_system_attributes SET value_json = zeroblob(9000)")
        seen = shutil.copytree(built_in, tmp_path / "seen")
    before = {path: path.read_bytes() for path in seen.glob("optuna.db*")}
    results = reca_search.load(seen)
    write_report(results)
    assert (len(before), results.progress) == (2, "6 of 6 trials: 4 finished, 2 pruned")
    assert {path: path.read_bytes() for path in before} == before


def test_its_exports_give_the_logits_that_they_gave(project, tmp_path):
    assert logits(project / "results/model.safetensors") == pytest.approx(LOGITS, abs=1e-4)
    again = export(reca_search.load(project / "results"), tmp_path, "Bent")
    assert logits(again) == pytest.approx(LOGITS, abs=1e-4)


def test_it_extends_from_its_own_file_with_its_old_defaults_and_keeps_its_runs(project):
    before = reca_search.load(project / "results")
    after = reca_search.run(project / "mine.yaml", project / "results", {"search.trials": 4})
    assert (after.manifest.format, after.manifest.baselines) == (2, ("relu",))
    assert (after.records[:3], after.records[3].state) == (before.records, "COMPLETE")
    relu = [
        next(s for s in r.finals.standings if s.finalist.name == "relu") for r in (before, after)
    ]
    assert [run.history for run in relu[0].runs] == [run.history for run in relu[1].runs]
    assert logits(project / "results/model.safetensors") == pytest.approx(LOGITS, abs=1e-4)


def test_todays_defaults_train_nothing_in_it_unless_the_file_names_them(simulation, built_in):
    simulation.folder, before = open_folder(built_in), reca_search.load(built_in)
    simulation.data = simulation.folder.read_manifest().data
    stated = (built_in / "study.yaml").read_text().replace("format: 1", "")
    simulation.file.write_text(stated)
    simulation.run()
    assert (simulation.started, reca_search.load(built_in).verdict) == ([], before.verdict)
    simulation.run({"finals.seeds": None, "space.reca.granularity": ["channel", "layer"]})
    assert [job.config.seed for job in simulation.started] == [5, 6, 7] * 2
    assert {t.config.activation.learning_rate for t in simulation.trials} == {None}
    simulation.run({"finals.tune": True})
    assert reca_search.load(built_in).verdict[0].tuned


def test_an_upgrade_that_is_killed_at_any_write_loses_nothing(project, tmp_path, monkeypatch):
    def outline(path):
        results = reca_search.load(path)
        return results.records, [s.runs for s in results.finals.standings], results.manifest.rungs

    expected, write, writes = outline(project / "results"), files.write, []

    def write_then_stop(path, content):
        write(path, content)
        if path not in writes:
            writes.append(path)
            raise Killed

    monkeypatch.setattr(files, "write", write_then_stop)
    while hasattr(folder := open_folder(project / "results"), "upgrade"):
        with pytest.raises(Killed):
            folder.upgrade()
        assert outline(project / "results") == expected
    assert len(writes) > 8


def test_data_that_is_now_read_otherwise_is_refused_with_the_cause(resumed):
    resumed.data = replace(resumed.data, fingerprint="other", validation_size=25)
    with pytest.raises(InputError, match=r"(?s)20 validation .* 25 validation.*trained on val/"):
        resumed.run()
    assert reca_search.load(resumed.folder.path).manifest.format == 1


def test_a_model_that_is_now_swapped_otherwise_is_not_extended(resumed, project):
    squared = "class Squared(nn.Module):\n    def forward(self, x):\n        return x.relu() ** 2\n"
    for path in (project / "net.py", project / "results/code/net.py"):
        path.write_text(path.read_text().replace("nn.GELU", "Squared") + squared)
    with pytest.raises(InputError, match="format 1 replaced other activations"):
        resumed.run()


def test_an_edit_of_its_stored_study_file_is_noticed(resumed):
    resumed.file = resumed.folder.study_file
    resumed.file.write_text(resumed.file.read_text().replace("rate: 0.1", "rate: 0.2"))
    with pytest.raises(InputError, match=r"learning_rate: 0\.1 -> 0\.2"):
        resumed.run()


def test_overwriting_it_keeps_the_users_files_and_its_export(resumed):
    path = resumed.folder.path
    files.write(path / "figures/mine.pdf", "mine")
    with pytest.raises(Killed):
        resumed.run(kill_after=0, overwrite=True)
    assert not (path / "finals").exists()
    assert (path / "figures/mine.pdf").read_text() == "mine"
    assert logits(path / "model.safetensors") == pytest.approx(LOGITS, abs=1e-4)


def test_without_its_database_it_is_refused_and_not_deleted(resumed):
    resumed.folder.database.unlink()
    before = contents(resumed.folder.path)
    with pytest.raises(InputError, match=r"optuna\.db is gone"):
        resumed.run()
    assert contents(resumed.folder.path) == before


def test_a_study_of_a_newer_format_is_refused(simulation):
    simulation.run({"search.trials": 4, "finals.seeds": 0})
    manifest = simulation.folder.manifest
    manifest.write_text(re.sub(r'"format": \d+', '"format": 99', manifest.read_text()))
    with pytest.raises(InputError, match="format 99, from a newer reca-search"):
        simulation.run(overwrite=True)
