"""Classes and functions that are typed into a notebook."""

import os
import pickle
import subprocess
import sys

import pytest

from reca_search import InputError
from reca_search.user_code.sources import name_in_study, read_code, sources_of

CELL = """
import abc, dataclasses, functools, torch
from torch import nn
DATA, NAMES = torch.arange(6.0).bfloat16(), {"a", "b", "c"}

@dataclasses.dataclass
class Options:
    scale: float = 2.0

class Scaled(nn.Module, abc.ABC):
    def __init__(self):
        super().__init__()
    @property
    def scale(self):
        return Options().scale
    def forward(self, x):
        return self.scale * x

@torch.no_grad()
def depth(n):
    return depth(n - 1) + 1 if n not in {0, "none", "nil"} else len(NAMES)

def maker(offset):
    return lambda times: float(Scaled()(DATA).sum()) * times + depth(2) + offset

target = functools.partial(maker(1), 10)
"""


def typed(cell, file="cell"):
    names = {"__name__": "__main__"}
    exec(compile(cell, file, "exec"), names)
    return read_code(name_in_study(names["target"]))


def test_it_is_the_same_code_in_another_cell_and_after_a_restart():
    program = "from tests.user_code.test_live import *; print(typed(CELL, 'other').digest)"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    restarted = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert typed(CELL).digest == typed(f"\n# moved\n{CELL}").digest == restarted.strip()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("6.0", "7.0"),
        ("+ 1 if", "+ 2 if"),
        ("2.0", "3.0"),
        ("e * x", "e + x"),
        ("r(1)", "r(2)"),
        ("10", "11"),
        ('"c"', "1"),
    ],
)
def test_any_code_or_value_that_it_uses_is_part_of_its_identity(old, new):
    assert typed(CELL.replace(old, new)) != typed(CELL)


def test_a_worker_gets_it_with_the_users_modules_that_it_uses(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    found = []
    for answer in (41, 420):
        (tmp_path / "beside.py").write_text(f"def answer():\n    return {answer}\n")
        found.append(typed("import beside\ndef target():\n    return beside.answer() + 1"))
        del sys.modules["beside"]
    (tmp_path / "beside.py").unlink()
    assert [pickle.loads(sources_of(each).pickled)() for each in found] == [42, 421]


def test_what_cannot_be_sent_is_named():
    with pytest.raises(InputError, match=r"target uses something that cannot be sent .*lock"):
        typed("import threading\nLOCK = threading.Lock()\ndef target():\n    return LOCK")
