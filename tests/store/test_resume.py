"""Which changes a stored study takes, which it refuses, and what `--overwrite` deletes."""

import re
import shutil
from dataclasses import replace

import pytest

import reca_search
from reca_search import InputError
from reca_search.analysis.report.writing import write_report
from reca_search.cluster.resources import ResourcePlan
from reca_search.store.opening import locked
from tests.search.simulation import Killed, Simulation, peak_at_beta_one

SMALL = {"search.trials": 4, "finals.seeds": 0}
ACT = "import beside\ndef Act(x, gain=1.0):\n    return beside.SCALE * gain * x{}\n"


def contents(path):
    return {each: each.read_bytes() for each in path.rglob("*") if each.is_file()}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    simulation = Simulation(tmp_path_factory.mktemp("stored"))
    simulation.run(SMALL)
    return simulation.folder.path


@pytest.fixture
def resumed(simulation, stored):
    shutil.copytree(stored, simulation.folder.path)
    return simulation


@pytest.mark.parametrize(
    "change",
    [
        {"baselines": ["relu", "gelu"]},
        {"model": ["small_cnn", "resnet20"]},
        {"training.learning_rate": {"low": 0.01, "high": 1}},
        {"training.optimizer": "nesterov"},
        {"training.precision": "float32"},
        {"name": "renamed"},
    ],
)
def test_a_stored_study_may_widen(resumed, change):
    before = resumed.trials
    after = resumed.run(SMALL | {"search.trials": 5} | change)
    assert [(t.config, t.curve) for t in after[:-1]] == [(t.config, t.curve) for t in before]


@pytest.mark.parametrize("in_the_folder", [False, True], ids=["its file", "the folder's copy"])
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("epochs: 6", "epochs: 7", "training.epochs: 6 -> 7"),
        ("learning_rate: 0.1", "learning_rate: 0.2", "training.learning_rate: 0.1 -> 0.2"),
        ("batch_size: 128", "batch_size: [8, 16]", r"training.batch_size: 128 -> 8 \| 16"),
        ("recipe: standard", "optimizer: sgd", "training.optimizer: nesterov -> sgd"),
        ("recipe: standard", "recipe: paper", "training.recipe: standard -> paper"),
        ("precision: float32", "precision: bfloat16", "precision: float32 -> bfloat16"),
        ("small_cnn", "resnet20", "model: small_cnn -> resnet20"),
        ("width: 1.0", "width: 2", "model.small_cnn.width: 1 -> 2"),
        ("seed: 0", "seed: 1", "search.seed: 0 -> 1"),
        ("grace_epochs: 1", "grace_epochs: 9", r"rungs: \[1, 3\] -> \[\]"),
    ],
)
def test_what_its_trials_share_cannot_change(resumed, in_the_folder, old, new, cause):
    if in_the_folder:
        resumed.file = resumed.folder.study_file
    resumed.file.write_text(resumed.folder.study_file.read_text().replace(old, new))
    before = contents(resumed.folder.path)
    with pytest.raises(InputError, match=cause):
        resumed.run()
    assert contents(resumed.folder.path) == before


def test_other_data_is_refused_with_the_key_that_changed(resumed):
    resumed.data = replace(resumed.data, fingerprint="other")
    with pytest.raises(InputError, match=r"data\.mirror: unset -> True"):
        resumed.run({"data.mirror": True})


def test_a_damaged_copy_of_the_study_file_stops_nothing(resumed):
    resumed.folder.study_file.write_text("training: [")
    assert len(reca_search.load(resumed.folder.path).trials) == len(resumed.run(SMALL)) == 4


def test_another_file_that_shares_no_family_is_another_study(simulation, tmp_path):
    simulation.run(SMALL)
    first, other = simulation.file, {"space": {"gelu": {}}, "search.trials": 9, "finals.seeds": 0}
    simulation.file = shutil.copy(first, tmp_path / "elsewhere.yaml")
    with pytest.raises(
        InputError, match=f"(?s)of reca, rrelu, from {re.escape(str(first))}.*--out"
    ):
        simulation.run(other)
    simulation.file = first
    assert simulation.run(other)[-1].contender == "gelu"


def test_a_study_keeps_its_precision_on_another_device_and_each_run_names_its_own(simulation):
    with pytest.raises(Killed):
        simulation.run({"search.trials": 4}, kill_after=36)
    simulation.run({"search.trials": 4}, plan=ResourcePlan("cuda", 1, 1, 1))
    runs = [
        run
        for each in reca_search.load(simulation.folder.path).finals.standings
        for run in each.runs
    ]
    assert {run.config.recipe.precision for run in runs} == {"float32"}
    assert sorted(run.device for run in runs) == ["cpu"] * 2 + ["cuda"] * 6


@pytest.fixture
def own(tmp_path):
    (tmp_path / "beside.py").write_text("SCALE = 1.0")
    for name, tail in (("v1", ""), ("v2", ".relu()")):
        (tmp_path / f"{name}.py").write_text(ACT.format(tail))
    return lambda name: {"space": [f"{tmp_path}/{name}.py:Act"], "baselines": ["relu"]}


def by_file(config, epoch):
    return {"relu": 0.5, "v1.py:Act": 0.9, "v2.py:Act": 0.2}[str(config.activation.family)]


def test_other_code_of_the_same_name_trains_for_itself(simulation, own):
    simulation.run(own("v1"), by_file)
    simulation.run(own("v2") | {"finals.seeds": 0}, by_file)
    (earlier,) = reca_search.load(simulation.folder.path).verdict
    trials = simulation.run(own("v2"), by_file)
    (comparison,) = reca_search.load(simulation.folder.path).verdict
    assert (comparison.candidate, comparison.difference) == ("Act", pytest.approx(-0.3))
    assert [t.contender for t in trials] == ["relu", earlier.candidate, "Act"]
    assert earlier.candidate.startswith("v1:Act")


def test_code_that_has_trained_may_change_only_in_its_comments(simulation, own, tmp_path):
    trials = simulation.run(own("v1"), by_file)
    (tmp_path / "beside.py").write_bytes(b"# A remark.\r\nSCALE = (1.0)\r\n")
    assert simulation.run(own("v1"), by_file) == trials
    (tmp_path / "beside.py").write_text("SCALE = 2.0")
    with pytest.raises(InputError, match=r"beside\.py: its code differs"):
        simulation.run(own("v1"), by_file)


def test_code_that_only_failed_may_be_mended_and_starts_afresh(simulation, own, tmp_path):
    def fails_late(config, epoch):
        return "error" if config.code and epoch > 2 else peak_at_beta_one(config, epoch)

    failed = simulation.run(own("v1") | {"finals.seeds": 0}, fails_late)[1]
    (tmp_path / "beside.py").write_text("SCALE = 2.0")
    before = simulation.epochs
    _, mended = simulation.run(own("v1") | {"finals.seeds": 0})
    assert (failed.state, mended.state, simulation.epochs - before) == ("FAIL", "COMPLETE", 6)
    assert mended.config.code != failed.config.code


def test_overwriting_deletes_all_that_we_wrote_and_nothing_else(simulation, own):
    folder = simulation.folder.path
    simulation.run(own("v1"), by_file)
    for learned in folder.rglob("learned.safetensors"):
        learned.unlink()
    write_report(reca_search.load(folder), "svg")
    names = "notes.md figures/mine.svg tables/mine.csv code/mine.py trials/0001/notes.md .a.partial"
    mine = {folder / name for name in names.split()}
    for path in mine:
        path.write_text("mine")
    with pytest.raises(Killed):
        simulation.run(kill_after=0, overwrite=True)
    left = {str(path.relative_to(folder)) for path in contents(folder).keys() - mine}
    ours = {"study.yaml", "manifest.json", "optuna.db", "written-by-reca-search.txt"}
    assert left - {".lock"} == {*ours, "trials/0000/run.json"}
    assert {path.read_text() for path in mine} == {"mine"}


def test_an_edited_list_of_our_files_reaches_nothing_outside_the_folder(resumed, tmp_path):
    with (resumed.folder.path / "written-by-reca-search.txt").open("a") as ledger:
        ledger.write(f"\n../{resumed.file.name}\n{resumed.file}\n")
    resumed.run(SMALL, overwrite=True)
    assert resumed.file.exists()


def test_a_project_with_a_copy_of_a_study_file_is_no_study_folder(stored, tmp_path):
    shutil.copy(stored / "study.yaml", tmp_path)
    (tmp_path / "manifest.json").write_text('{"name": "my web app"}')
    with pytest.raises(InputError, match="holds other files"), locked(tmp_path):
        pass
