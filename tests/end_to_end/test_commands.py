import os
import re
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import reca_search
from reca_search.cli import app
from tests.end_to_end.commands import PROGRAM, ROOT, TINY


def here(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


@pytest.mark.parametrize("path", sorted(ROOT.glob("studies/**/*.yaml")), ids=lambda p: p.stem)
def test_every_shipped_study_passes_check_with_no_data_at_hand(path, monkeypatch):
    # Every network is built and measured, but only the small ones are timed.
    if path.stem not in ("quickstart", "own_code", "own_loop", "shakespeare_gpt"):
        monkeypatch.setattr("reca_search.search.check.seconds_per_epoch", lambda *_: 1.0)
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
    with pytest.raises(reca_search.InputError, match="holds other files"):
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


def test_check_shows_the_classes_the_splits_and_what_is_swapped():
    printed = here("check", ROOT / "studies/own_code.yaml", "--set", "resources.threads=1")
    for words in ("10 classes: 0, 1, 2", "1,293 training, 145 validation", "With reca:", "axis 1"):
        assert words in printed


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_output_that_cannot_hold_greek_spells_it_out(encoding, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", encoding)
    folder = shutil.copytree(ROOT / "examples/findings/resnet20_standard", tmp_path / "study")
    printed = subprocess.check_output([*PROGRAM, "report", folder]).decode(encoding)
    assert "reca and relu: -0.5 points" in printed
    assert re.search(r"reca[ |]+beta", printed)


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
