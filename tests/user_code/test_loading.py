import inspect
import sys

import pytest
import torch

from reca_search.errors import InputError
from reca_search.user_code.loading import load
from reca_search.user_code.sources import read_code
from reca_search.user_code.tracebacks import describe_error

BENT = """
import dataclasses, torch

@dataclasses.dataclass
class Options:
    gain: "float" = 2.0

@torch.jit.script
def double(x):
    return 2 * x

class Bent(torch.nn.Module):
    def forward(self, x):
        return double(x) + 1

def where():
    return __file__

def fail():
    raise KeyError("oops")
"""


def test_code_runs_and_is_shown_as_it_was_read(write):
    folder = write({"net.v2.py": BENT})
    bent, where, fail = (read_code(f"net.v2.py:{n}", folder) for n in ("Bent", "where", "fail"))
    write({"net.v2.py": "raise SystemExit"})
    for afresh in (False, True):
        module = load(bent, afresh)()
        assert torch.jit.script(module)(torch.ones(1)) == 3
    assert "double(x) + 1" in inspect.getsource(load(bent))
    assert load(where)() == str(folder / "net.v2.py")
    with pytest.raises(KeyError) as caught:
        load(fail)()
    assert describe_error(caught.value) == "KeyError: 'oops' (net.v2.py, line 20)"


def test_files_of_one_name_each_get_the_module_beside_them(write):
    entry = "def get():\n    import layers\n    return layers.NAME"
    for name in "ab":
        folder = write({f"{name}/m.py": entry, f"{name}/layers.py": f"NAME = {name!r}"})
    a, b = (load(read_code(f"{name}/m.py:get", folder)) for name in "ab")
    assert [a(), b(), a()] == ["a", "b", "a"]
    assert "layers" not in sys.modules


def test_a_users_file_never_hides_an_installed_module(write):
    entry = "import torch, numpy, random\ndef get(): return torch.pi, numpy.pi, random.Random"
    folder = write({"torch.py": entry, "numpy.py": "", "random.py": ""})
    assert load(read_code("torch.py:get", folder))()[:2] == (torch.pi, torch.pi)


def test_modules_that_are_run_afresh_have_forgotten_their_state(write):
    entry = "import log\ndef count():\n    log.calls.append(1)\n    return len(log.calls)"
    reference = read_code("m.py:count", write({"m.py": entry, "log.py": "calls = []"}))
    assert [load(reference, afresh)() for afresh in (False, False, True)] == [1, 2, 1]


def test_a_module_that_cannot_run_twice_is_kept(write):
    entry = "import torch\ntorch.library.define('once::only', '() -> ()')\ndef get(): return 1"
    reference = read_code("m.py:get", write({"m.py": entry}))
    assert load(reference)() == load(reference, afresh=True)() == 1


def test_a_pickled_module_finds_its_class_beside_the_file(write):
    entry = "import pickle, layers\nSAVED = pickle.loads(b'clayers\\nNet\\n.')\n"
    entry += "def get(): return SAVED is layers.Net"
    assert load(read_code("m.py:get", write({"m.py": entry, "layers.py": "class Net: ..."})))()
    assert "layers" not in sys.modules


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("import sys\nsys.exit(0)", r"SystemExit: 0 \(m.py, line 2\).*__main__"),
        ("import argparse\nargparse.ArgumentParser().parse_args(['--x'])", "such as argparse"),
        ("def get(:", "SyntaxError.*line 1"),
        ("from .absent import get", "No module named 'absent'"),
        ("get = 3", "defines no class or function named 'get'"),
    ],
)
def test_a_file_that_cannot_be_imported_is_explained(write, source, why):
    with pytest.raises(InputError, match=why):
        load(read_code("m.py:get", write({"m.py": source})))
