import pytest

from reca_search import InputError, plugins
from reca_search.config import code
from reca_search.config.reading import read_study

MODEL = """
import layers_beside
def build(classes, clip=float("inf"), hidden=3):
    return layers_beside.NAME
"""


@pytest.fixture
def projects(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.py").write_text(MODEL)
        (tmp_path / name / "layers_beside.py").write_text(f"NAME = {name!r}")
        (tmp_path / name / "s.yaml").write_text(
            f"data: {{dataset: digits}}\nmodel: {name}.py:build"
        )
    return tmp_path


def test_each_study_in_one_process_gets_the_modules_beside_its_own_file(projects):
    for name in "aba":
        study = read_study(projects / name / "s.yaml")
        assert plugins.load(f"{projects}/{name}/{name}.py:build")(10) == name
        assert code.collect(study)["code/layers_beside.py"] == f"NAME = {name!r}".encode()


def test_two_modules_of_one_name_in_one_study_are_refused(projects):
    study = read_study(
        projects / "a/s.yaml", {"model": [f"{projects}/{n}/{n}.py:build" for n in "ab"]}
    )
    with pytest.raises(InputError, match="same name"):
        code.collect(study)


def test_an_infinite_default_is_left_to_the_factory(projects):
    assert read_study(projects / "a/s.yaml").models[0].defaults == {"hidden": 3}


ACTIVATIONS = """
def needs(beta): ...
def of_x(x, beta=1.0): ...
def whole(beta=1): ...
"""


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("space: {'own.py:needs': {beta: 2}}", "`beta` has no default. With one, such as beta=1.0"),
        ("space: own.py:of_x", "goes in the `forward` of a torch.nn.Module"),
        ("space: {'own.py:whole': {beta: 0.5}}", "whole number, as its default is 1, not 1.0"),
        ("space: {Swish: {beta: 2}}", "of the built-in swish"),
        ("space: own.py", "or your own as file.py:Class"),
        ("space: ~nobody-here/own.py:needs", "there is no file"),
    ],
)
def test_a_natural_mistake_in_naming_ones_own_code_gets_advice(tmp_path, line, advice):
    (tmp_path / "own.py").write_text(ACTIVATIONS)
    (tmp_path / "s.yaml").write_text(f"data: {{dataset: digits}}\nmodel: small_cnn\n{line}")
    with pytest.raises(InputError, match=advice):
        read_study(tmp_path / "s.yaml")
