import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from reca_search import InputError
from reca_search.config.document import parse_assignment
from reca_search.config.domains import Range
from reca_search.config.reading import FAMILY_LEARNING_RATES, read_study
from reca_search.config.space import contenders
from reca_search.config.study import Study
from reca_search.config.writing import json_schema, to_yaml, write_starter
from reca_search.keys import Section
from reca_search.store.folder import StudyFolder
from reca_search.store.opening import open_folder
from reca_search.tasks.images.data.config import DataConfig
from reca_search.user_code.sources import sources_of

SECTIONS = {"data": DataConfig} | {
    name: field.annotation
    for name, field in Study.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
}
NESTED = [f"{name}.{key}" for name, section in SECTIONS.items() for key in section.model_fields]
ROOT = Path(__file__).parents[2]
SHIPPED = sorted((ROOT / "studies").rglob("*.yaml"))
HEAD = "data:\n  dataset: digits\nmodel: small_cnn\n"
CLEAN = HEAD + "space:\n  reca:\n    beta: {low: 0, high: 2}\n    granularity: [channel, neuron]\n"


@pytest.fixture
def read(tmp_path):
    def read(text, *assignments):
        path = tmp_path / "study.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_study(path, dict(map(parse_assignment, assignments)))

    return read


def test_only_the_data_set_and_the_model_are_required(read):
    study = read(HEAD)
    assert (study.name, study.training.epochs, study.rungs) == ("study", 200, (20, 60))
    assert [entry.label for entry in study.space + study.baselines] == ["reca", "relu"]
    assert study.training.domains["learning_rate"] == (0.1,)


@pytest.mark.parametrize(
    ("model", "training", "expected"),
    [
        ("small_cnn", "{optimizer: Adam}", ("adam", 0.001)),
        ("small_cnn", "{optimizer: adam, learning_rate: 0.1}", ("adam", 0.1)),
        ("small_cnn", "{optimizer: sgd}", ("sgd", 0.1)),
        ("densenet121", "{recipe: paper}", ("adam", 0.001)),
        ("densenet121", "{recipe: paper, optimizer: sgd}", ("sgd", 0.05)),
    ],
)
def test_another_optimizer_gets_a_learning_rate_that_suits_it(read, model, training, expected):
    study = read(HEAD + f"training: {training}", f"model={model}")
    recipes = {each.draw().recipe for each in contenders(study)}
    assert [(recipe.optimizer, recipe.learning_rate) for recipe in recipes] == [expected]


def test_an_exponent_is_a_number_as_a_value_a_bound_and_a_choice(read):
    study = read(
        HEAD + "training: {weight_decay: [1e-7, '1E-3'], learning_rate: 1e-2}\n"
        "space: {reca: {l2: {low: 1e-9, high: 1e-3, log: yes}}}"
    )
    assert study.training.domains["weight_decay"] == (1e-7, 1e-3)
    assert study.training.domains["learning_rate"] == (0.01,)
    assert study.space[0].domains["l2"] == Range(1e-9, 1e-3, log=True)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("---\n# é\n\n" + CLEAN.replace("\n", "  \n") + "...\n").encode(),
        CLEAN.replace("small_cnn", "Small-CNN").replace("reca", "ReCA").encode(),
        CLEAN.replace("dataset: digits", "DataSet: 'Digits '").replace("neuron", "Neuron").encode(),
        json.dumps(YAML(typ="safe").load(CLEAN)).encode(),
        (CLEAN + "finals:\nresources: {parallel: auto}\n").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, saved):
    assert read(saved) == read(CLEAN)


def test_usual_spellings_of_names_are_accepted(read):
    study = read("data: {dataset: CIFAR-100}\nmodel: ResNet-32\nbaselines: [ReLU, SiLU]")
    assert (study.data.dataset, study.model[0].name) == ("cifar100", "resnet32")
    assert [entry.name for entry in study.baselines] == ["relu", "swish"]


@pytest.mark.parametrize(
    ("tail", "line", "words"),
    [
        ("serch: {trials: 3}", 4, ["serch", "did you mean search"]),
        ("search:\n  trails: 3", 5, ["search.trails", "did you mean trials", "grace_epochs"]),
        ("search:\n  trials: 3\n  trials: 4", 6, ["'trials' is repeated"]),
        ("training:\n  batch_size: 3\n  batch-size: 4", 6, ["'batch-size' is repeated"]),
        ("search:\n\ttrials: 3", 5, ["tab"]),
        ("search:\n  trials: 2.5", 5, ["search.trials", "2.5", "whole number"]),
        ("search:\n  trials: true", 5, ["search.trials", "whole number"]),
        ("search:\n  time_budget: 90", 5, ["time_budget", "unit"]),
        ("search: 64", 4, ["search", "trials"]),
        ("space:\n  reca:\n    alpha: 0", 6, ["space.reca.alpha", "0 is not", "above 0"]),
        ("space:\n  reca:\n    alpha: .nan", 6, ["space.reca.alpha", "nan"]),
        ("space:\n  reca:\n    beta:\n      - 1\n      - -1", 8, ["reca.beta", "-1", "at least 0"]),
        ("space:\n  reca:\n    beta: {low: 2, high: 1}", 6, ["reca.beta", "low (2)", "high (1)"]),
        ("space:\n  reca:\n    l2: {low: 0, high: 1, log: true}", 6, ["reca.l2", "above 0"]),
        ("space:\n  reca:\n    beta: {low: 0}", 6, ["reca.beta", "both low and high"]),
        ("space:\n  reca:\n    beta: []", 6, ["reca.beta", "empty"]),
        ("space:\n  reca:\n    beta: 0,5", 6, ["reca.beta", "'0,5'"]),
        ("space:\n  reca:\n    beta: [0,1, 0,5]", 6, ["reca.beta", "twice"]),
        ("space:\n  reca:\n    granularity: pixel", 6, ["'pixel'", "layer, channel, neuron"]),
        ("space:\n  recca: {}", 5, ["recca", "did you mean reca"]),
        ("space:\n  nowhere.py:Mine: {}", 5, ["no file", "nowhere.py"]),
        ("baselines:\n  - relu\n  - ReLU", 6, ["relu is listed twice"]),
        ("baselines:\n  - prelu: {slope: [0.1, 0.2]}", 5, ["prelu.slope", "single values"]),
        ("space: {}\nbaselines: []", 4, ["nothing to train"]),
        ("name: !!python/object/apply:os.getcwd []", 4, ["python/object"]),
        ("x-a: &a [*a]", 4, ["16 levels"]),
        ("x-a: " + "[" * 5000, 4, ["16 levels"]),
        ("format: 3", 4, ["format", "up to 2"]),
        ("swap: {exclude: head}", 4, ["swap", "model of your own"]),
        ("search:\n\xa0\xa0trials: 3", 5, ["no-break space"]),
        ("search:\n  trials:\xa03", 4, ["Line 5 has a no-break space"]),
    ],
)
def test_a_mistake_gets_one_line_with_the_file_the_line_and_the_cause(read, tail, line, words):
    with pytest.raises(InputError) as raised:
        read(HEAD + tail + "\n")
    message = str(raised.value)
    assert f"study.yaml, line {line}:" in message
    assert "\n" not in message
    assert [word for word in words if word not in message] == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "expected keys"),
        (b"model: small_cnn", "data.dataset: missing"),
        (b"data: {dataset: digits}", "model: missing"),
        (b"data: {dataset: cifar1000}\nmodel: small_cnn", "did you mean cifar100"),
        (HEAD.encode() + b"# caf\xe9", "UTF-8"),
        (HEAD.encode() + b"#" * 70_000, "64 KiB"),
        (HEAD + "name: !!bool maybe", "!!tag"),
        (HEAD + 'name: "C:\\U99999999"', "escape"),
        ("%YAML 1.3\n---\n" + HEAD, "%YAML"),
        (HEAD.replace("digits", "~photos/cats"), "~photos/cats is none"),
        (HEAD.replace("digits", '"C:\\0"'), "is not a path"),
    ],
)
def test_an_unusable_file_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_aliases_cannot_multiply_a_file_past_the_limit(read):
    levels = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    with pytest.raises(InputError, match="5,000 values"):
        read(HEAD + "x-0: &a0 [1]\n" + "\n".join(levels))


def test_anchors_and_merges_work_and_an_override_changes_only_its_own_key(read):
    text = HEAD + (
        "x-shared: &shared {granularity: layer, placement: late}\n"
        "space:\n  reca: {<<: *shared, placement: early}\n  prelu: *shared\n"
        "  parametric_swish: *shared\n"
    )
    reca, prelu, swish = read(text, "space.prelu.granularity=neuron").space
    assert (reca.domains["granularity"], reca.domains["placement"]) == (("layer",), ("early",))
    assert (prelu.domains["granularity"], swish.domains["granularity"]) == (("neuron",), ("layer",))


def test_overrides_add_change_and_remove_keys(read):
    study = read(CLEAN, "search.trials=9", "space.rrelu.width=[full]", "space.ReCA=null")
    assert (study.search.trials, [entry.label for entry in study.space]) == (9, ["rrelu"])
    assert read(HEAD, "space.reca.beta=1").space[0].domains["alpha"] == Range(0.25, 0.55)
    assert read(HEAD, "search.time_budget=1h 30min").search.time_budget == 5400


@pytest.mark.parametrize("assignment", ["search.trials=-1", "serch.trials=1", "trials", "a=[1"])
def test_a_bad_override_is_blamed_and_not_the_file(read, assignment):
    with pytest.raises(InputError, match=r"^--set "):
        read(CLEAN, assignment)


def test_paths_are_relative_to_the_file_or_on_the_command_line_to_the_working_folder(
    read, tmp_path, monkeypatch
):
    for folder in ("photos", "elsewhere/photos"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "elsewhere")
    text = HEAD.replace("digits", "photos")
    assert read(text).data.dataset == str(tmp_path / "photos")
    assert read(text, "data.dataset=photos").data.dataset == str(tmp_path / "elsewhere/photos")


def test_a_file_that_an_override_adds_with_a_setting_is_in_the_working_folder(
    read, tmp_path, monkeypatch
):
    for folder in (tmp_path, tmp_path / "elsewhere"):
        folder.mkdir(exist_ok=True)
        (folder / "mine.py").write_text("def build(classes, hidden=3): ...")
    monkeypatch.chdir(tmp_path / "elsewhere")
    change = "model.mine.py:build.hidden=4"
    assert sources_of(*read(HEAD, change).code).root == tmp_path / "elsewhere"
    listed = HEAD.replace("small_cnn", "mine.py:build")
    assert sources_of(*read(listed, change).code).root == tmp_path


@pytest.mark.parametrize("opened", [read_study, open_folder])
def test_a_tilde_that_names_no_user_is_part_of_the_name(opened):
    with pytest.raises(InputError, match="~runs/mine"):
        opened("~runs/mine")


def test_a_family_that_only_repeats_a_baseline_is_trained_once(read):
    study = read(HEAD + "space: {relu: {}, reca: {beta: [0, 1]}}\nbaselines: [relu, reca]")
    labels = [entry.label for entry in study.space + study.baselines]
    assert labels == ["reca", "relu", "reca (baseline)"]


def test_a_mistake_is_found_without_importing_the_heavy_libraries(tmp_path):
    (tmp_path / "bad.yaml").write_text(CLEAN + "search: {trails: 3}")
    command = [sys.executable, "-X", "importtime", "-m", "reca_search", "run", "bad.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    *imports, message = done.stderr.splitlines()
    assert (done.returncode, message[:24]) == (2, "error: bad.yaml, line 8:")
    imported = {line.rpartition("|")[2].strip() for line in imports}
    assert "typer" in imported
    assert not imported & {"torch", "ray", "optuna", "pandas", "numba"}


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_a_shipped_study_fits_the_schema_and_survives_being_resolved(path, tmp_path):
    jsonschema.validate(YAML(typ="safe").load(path), json_schema())
    study = read_study(path)
    for code in study.code:
        StudyFolder(tmp_path).write_code(code)
    (tmp_path / "study.yaml").write_text(to_yaml(study))
    assert read_study(tmp_path / "study.yaml") == study


def test_the_schema_refuses_what_the_reader_refuses():
    wrong = YAML(typ="safe").load(HEAD + "space: {reca: {alpha: 0}}")
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(wrong, json_schema())


def test_init_writes_a_valid_study_and_overwrites_nothing(tmp_path):
    write_starter(tmp_path / "mine.yaml")
    assert read_study(tmp_path / "mine.yaml").name == "mine"
    schema = json.loads((tmp_path / "reca-search.schema.json").read_text())
    jsonschema.validate(YAML(typ="safe").load(tmp_path / "mine.yaml"), schema)
    with pytest.raises(InputError, match="exists already"):
        write_starter(tmp_path / "mine.yaml")


def test_the_manual_lists_exactly_the_keys_of_the_schema():
    rows = (ROOT / "docs/study-file.md").read_text().split("## Keys")[1].split("\n## ")[0]
    documented = {line.split("`")[1] for line in rows.splitlines() if line.startswith("| `")}
    assert documented == {*NESTED, *Study.model_fields.keys() - SECTIONS}


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["relu", "x", ""]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["low", "high", "log", "reca", "beta"]), inner)
    ),
    max_leaves=6,
)
KEYS = [*Study.model_fields, "space.reca", "space.reca.beta", "space.reca.frozen", *NESTED]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(key=st.sampled_from(KEYS), value=VALUES)
def test_any_value_under_any_key_is_refused_or_read_the_same_again(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "property.yaml"
    path.write_text(CLEAN)
    try:
        study = read_study(path, {key: value})
    except InputError as error:
        assert "\n" not in str(error)
    else:
        path.write_text(to_yaml(study))
        assert read_study(path) == study


def test_an_override_reaches_into_a_list_by_name_and_keeps_the_rest(read):
    text = "data: {dataset: digits}\nmodel: [{resnet: {}}, small_cnn]\nspace: [reca, rrelu, gelu]\n"
    changes = ("model.resnet.depth=14", "space.gelu=null", "baselines.prelu.granularity=neuron")
    study = read(text, *changes)
    labels = [entry.label for entry in study.model + study.space + study.baselines]
    assert labels == ["resnet", "small_cnn", "reca", "rrelu", "relu", "prelu (neuron)"]
    assert study.model[0].domains["depth"] == (14,)
    for wrong in ("space.rrleu=null", "baselines.0=swish", "serch.trials=null"):
        with pytest.raises(InputError, match=r"^--set "):
            read(text, wrong)


def test_a_name_that_is_also_a_folder_must_say_which_it_means(read, tmp_path):
    for name in ("Digits", "digits"):
        (tmp_path / name).mkdir(exist_ok=True)
        with pytest.raises(InputError, match=rf"line 2: .* \./{name} .* builtin:digits"):
            read(HEAD.replace("digits", name))
    assert read(HEAD.replace("digits", "./Digits")).data.dataset == str(tmp_path / "Digits")
    assert read(HEAD.replace("digits", "builtin:digits")).data.dataset == "digits"


def test_a_no_break_space_in_a_name_or_a_comment_is_kept(read):
    assert read(HEAD + "# a\xa0remark\nx-title: my\xa0study\n") == read(HEAD)


def test_a_dict_reads_like_its_file(read):
    assert read_study(YAML(typ="safe").load(CLEAN)) == read(CLEAN)
    with pytest.raises(InputError, match=r"^search\.trails: unknown key"):
        read_study(YAML(typ="safe").load(CLEAN) | {"search": {"trails": 3}})


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ({}, FAMILY_LEARNING_RATES),
        ({"space": {"reca": {"beta": [0, 1]}}}, ("shared",)),
        ({"space": {"prelu": {"granularity": ["layer", "neuron"]}}}, FAMILY_LEARNING_RATES),
        ({"space.reca.granularity": ["layer", "neuron"], "training.recipe": "paper"}, ("shared",)),
        ({"space.reca.learning_rate": ["Shared", "1e-3"]}, ("shared", 0.001)),
        ({"space.reca.frozen": True}, ("shared",)),
    ],
)
def test_a_familys_learning_rate_is_searched_by_default_wherever_its_granularity_is(keys, rates):
    study = read_study({"data": {"dataset": "digits"}, "model": "small_cnn"}, keys)
    assert study.space[0].domains["learning_rate"] == rates
    assert study.finals.tune == ("training.recipe" not in keys)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"seeds": "Auto"}, (5, 10)),
        ({"seeds": "7"}, (7, 7)),
        ({"seeds": {"low": 5, "high": 15}}, (5, 15)),
        ({"seeds": {"low": 1, "high": 15}}, "low must be at least 2"),
        ({"seeds": {"low": 9, "high": 5}}, "is above high"),
        ({"seeds": [1, 2, 3]}, "expected a whole number .* or auto"),
        ({"by": "granulraity"}, "did you mean granularity"),
        ({"by": "beta"}, "reca.beta is a range"),
    ],
)
def test_the_finals_keys_are_read_or_refused_with_the_cause(given, expected):
    keys = {"data": {"dataset": "digits"}, "model": "small_cnn", "finals": given}
    if isinstance(expected, str):
        with pytest.raises(InputError, match=f"finals.{next(iter(given))}: .*{expected}"):
            read_study(keys)
    else:
        assert read_study(keys).finals.seeds == expected
