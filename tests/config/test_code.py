"""A user's own code in a study file."""

import importlib

import pytest
import torch

from reca_search import InputError
from reca_search.config.reading import read_study
from reca_search.config.space import contenders
from reca_search.models.swap.options import SwapOptions

CODE = """
from torch import nn

class Act(nn.Module):
    def __init__(self, gain=GAIN): ...

def swish(x):
    return GAIN * x

def whole(x, beta=1): ...

def build(hidden, classes, clip=float("inf")): ...
"""


@pytest.fixture
def read(tmp_path):
    for gain, name in enumerate(("v1.py", "v2.py", "a/m.py", "b/m.py")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(CODE.replace("GAIN", f"{gain}.5"))

    def read(text, model="small_cnn"):
        (tmp_path / "s.yaml").write_text(f"data: {{dataset: digits}}\nmodel: {model}\n{text}")
        return read_study(tmp_path / "s.yaml")

    return read


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("space: v1.py:Act", ["relu", "Act"]),
        ("space: v2.py:Act\nbaselines: v1.py:Act", ["v1:Act", "v2:Act"]),
        ("space: [a/m.py:Act, b/m.py:Act]", ["relu", "a/m:Act", "b/m:Act"]),
        ("space: v1.py:swish\nbaselines: [swish]", ["swish", "v1:swish"]),
    ],
)
def test_other_code_has_another_label_and_shares_no_trial(read, text, labels):
    found = contenders(read(text))
    assert [each.label for each in found] == labels
    for contender in found:
        assert [each for each in found if each.allows(contender.draw())] == [contender]


def test_a_users_model_is_tested_against_itself_unless_the_study_says_otherwise(read):
    model = "{v1.py:build: {hidden: 4}}"
    assert [each.key for each in read("", model).baselines] == ["original"]
    assert [each.key for each in read("baselines: [relu]", model).baselines] == ["relu"]


def test_a_required_argument_can_be_searched_and_an_infinite_default_is_left_alone(read):
    (contender, _) = contenders(read("", "{v1.py:build: {hidden: {low: 4, high: 9}}}"))
    assert (contender.draw().model.settings, contender.size) == ({"hidden": 4}, 6)
    with pytest.raises(InputError, match=r"line 2: .*`hidden` has no default"):
        read("", "v1.py:build")


def test_a_study_says_what_is_swapped_in_its_own_model(read):
    study = read("swap: {exclude: [head, 3], channel_dim: -1}", "[{v1.py:build: {hidden: 4}}]")
    assert contenders(study)[0].draw().model.swap == SwapOptions((), ("head", "3"), -1)


def test_a_dict_may_hold_a_class_of_an_importable_file(read, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    study = {"data": {"dataset": "digits"}, "model": "small_cnn"}
    live = read_study(study | {"space": {importlib.import_module("v2").Act: {"gain": 2}}})
    assert live.space == read("space: {v2.py:Act: {gain: 2}}").space
    others = read_study(study | {"space": [lambda x: x, lambda x: -x, torch.nn.Hardswish]})
    assert len({entry.label for entry in others.space}) == 3


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("space: {'v1.py:whole': {beta: 0.5}}", "whole number, as its default is 1, not 1.0"),
        ("space: {Swish: {beta: 2}}", "of the built-in swish"),
        ("space: v1.py", "or your own as file.py:Class"),
        ("space: ~nobody-here/own.py:needs", "there is no file"),
    ],
)
def test_a_natural_mistake_in_naming_ones_own_code_gets_advice(read, line, advice):
    with pytest.raises(InputError, match=advice):
        read(line)
