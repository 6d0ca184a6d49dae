import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import reca_search
from reca_search.cli import app
from reca_search.config.reading import read_study
from reca_search.store.folder import StudyFolder
from reca_search.store.resume import stored_trials
from reca_search.tasks.images.data.prepare import prepare
from tests.end_to_end.commands import ROOT, TINY, command, trials_in

STORED = sorted((ROOT / "tests/stored").iterdir())


def here(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


@pytest.mark.parametrize("path", sorted(ROOT.glob("studies/**/*.yaml")), ids=lambda p: p.stem)
def test_every_shipped_study_passes_check_with_no_data_at_hand(path):
    printed = here("check", path, "--set", "resources.threads=1")
    assert f"{path.stem} is valid" in printed
    assert re.search(r"^Time: about [\d.]+ (s|min|h|days)$", printed, re.MULTILINE)


def test_check_knows_the_papers_split_without_the_data():
    small = ["--set", "model=small_cnn", "--set", "baselines=[]", "--set", "resources.threads=1"]
    printed = here("check", ROOT / "studies/table5_cifar100_resnet32.yaml", *small)
    assert "43,200 training, 4,800 validation and 12,000 test images" in printed


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("search.trials=1", "at least 2"),
        ("resources.parallel=9999", "9999 trial"),
        ("model={wrn: {depth: 52, width: 64}}", "GiB of memory"),
    ],
)
def test_check_and_run_refuse_what_cannot_run(tmp_path, override, words):
    (tmp_path / "tiny.yaml").write_text(TINY)
    large = ["--set", "data.image_size=256"] * ("wrn" in override)
    for name in (["check"], ["run", "--out", tmp_path / "out"]):
        with pytest.raises(reca_search.InputError, match=words):
            here(*name, tmp_path / "tiny.yaml", "--set", override, *large)


def test_a_folder_of_other_files_is_never_taken_for_a_study(tmp_path):
    (tmp_path / "tiny.yaml").write_text(TINY)
    with pytest.raises(reca_search.InputError, match="holds other files"):
        here("run", tmp_path / "tiny.yaml", "--out", tmp_path, "--overwrite")
    (tmp_path / "study.yaml").write_text(TINY)
    with pytest.raises(reca_search.InputError, match="not a study folder"):
        here("run", tmp_path / "study.yaml", "--out", tmp_path, "--overwrite")
    assert (tmp_path / "study.yaml").read_text() == TINY


def test_train_needs_no_ray_optuna_or_compiler_and_takes_any_activation(tmp_path):
    (tmp_path / "tiny.yaml").write_text(TINY)
    without = "import sys; sys.modules.update(ray=None, optuna=None); import reca_search.__main__"
    arguments = ["train", "tiny.yaml", "--activation", "GELU"]
    bare = os.environ | {"PATH": "", "CXX": "none", "NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output(
        [sys.executable, "-c", without, *arguments], cwd=tmp_path, env=bare
    )
    assert printed.count(b"validation top-1") == 4
    assert b"gelu in small_cnn" in printed
    fixed = here("train", tmp_path / "tiny.yaml", "--activation=reca", "--set=space.reca.beta=1.5")
    assert "beta=1.5" in fixed


def test_help_imports_nothing_heavy_and_the_version_is_shown():
    program = [sys.executable, "-X", "importtime", "-m", "reca_search", "--help"]
    done = subprocess.run(program, capture_output=True, text=True, check=True)
    assert "dashboard" in done.stdout
    assert not re.search(r"\| +(torch|numpy|pydantic|ray|optuna)$", done.stderr, re.MULTILINE)
    assert re.fullmatch(r"reca-search \d+\.\d+\.\d+\n", here("--version"))


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
def test_a_study_of_every_released_format_opens_whole_and_extends(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "study")
    before, results = trials_in(folder), reca_search.load(folder)
    assert (len(results.trials), set(results.trials["state"])) == (6, {"COMPLETE", "PRUNED"})
    assert [(v.candidate, v.baseline, v.seeds) for v in results.verdict] == [("reca", "relu", 2)]
    assert len(results.learned_parameters()) == 4 * 3
    here("export", folder, "--out", tmp_path / "winner.safetensors")
    assert len(reca_search.load_model(tmp_path / "winner.safetensors").classes) == 10

    more = ["--set", "search.trials=7", "--set", "space.reca.granularity=[channel, layer]"]
    command("run", folder / "study.yaml", "--out", folder, *more)
    after = trials_in(folder)
    assert [(t.config, t.curve) for t in after[:6]] == [(t.config, t.curve) for t in before]
    assert len(after) == 7


def test_a_study_of_a_newer_format_is_refused(tmp_path):
    folder = shutil.copytree(STORED[-1], tmp_path / "study")
    text = (folder / "study.yaml").read_text()
    (folder / "study.yaml").write_text(re.sub(r"format: \d+", "format: 99", text))
    (tmp_path / "tiny.yaml").write_text(TINY)
    assert "newer reca-search" in command("report", folder, status=2).stderr
    with pytest.raises(reca_search.InputError, match="format 99"):
        here("run", tmp_path / "tiny.yaml", "--out", folder, "--overwrite")


def test_a_study_that_lost_its_database_is_not_deleted(tmp_path):
    folder = shutil.copytree(STORED[-1], tmp_path / "study")
    (folder / "optuna.db").unlink()
    with pytest.raises(reca_search.InputError, match="is gone"):
        here("run", folder / "study.yaml", "--out", folder)
    assert (folder / "finals/rounds.json").exists()


def test_other_augmentation_is_another_study(tmp_path):
    folder = StudyFolder(shutil.copytree(STORED[-1], tmp_path / "study"))
    study = read_study(folder.study_file, {"data.mirror": True})
    dataset = replace(prepare(read_study(folder.study_file).data), mirror=True)
    with pytest.raises(reca_search.InputError, match="mirror: unset -> True"):
        stored_trials(folder, study, dataset, {})


def test_the_verdict_says_what_the_finals_left_out(tmp_path):
    folder = StudyFolder(shutil.copytree(STORED[-1], tmp_path / "study"))
    (few_images,) = reca_search.load(folder.path).verdict.notes
    assert few_images.startswith("With 20 validation")
    folder.write_manifest(replace(folder.read_manifest(), families=("reca", "gelu")))
    (finals,) = folder.read_rounds()
    older = tuple(replace(each, trial=0) for each in finals.finalists)
    folder.write_rounds([replace(finals, finalists=older)])
    stale, absent, _ = reca_search.load(folder.path).verdict.notes
    assert "best trial of reca" in stale
    assert "gelu is not in the finals" in absent


def test_an_interrupt_that_lands_in_a_finaliser_still_stops_the_command():
    program = """
import time
from reca_search import cli
class Interrupted:
    def __del__(self):
        raise KeyboardInterrupt
@cli.app.command()
def wait():
    Interrupted()
    time.sleep(60)
cli.main()
"""
    done = subprocess.run([sys.executable, "-c", program, "wait"], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")
