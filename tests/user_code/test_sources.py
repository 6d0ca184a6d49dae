import functools
import importlib
import pickle
import sys

import pytest
import torch

from reca_search.errors import InputError
from reca_search.user_code.digest import code_digest
from reca_search.user_code.loading import load
from reca_search.user_code.reference import CodeReference
from reca_search.user_code.sources import Sources, provide, read_code, sources_of

CODE = 'def act(x, a=1):\n    """Scaled."""\n    return a * x\n'


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ('# mine\r\ndef act(x,\r\n        a = 1):\r\n\t"Other words."\r\n\treturn (a*x)\r\n', True),
        (CODE.replace("a=1", "a=1.0"), False),
        (CODE.replace("a=1", "a=True"), False),
        (CODE.replace("*", "+"), False),
    ],
)
def test_code_is_known_by_its_meaning_and_not_by_its_file(write, other, same):
    folder = write({"v1.py": CODE, "elsewhere/v2.py": other})
    first, second = read_code("v1.py:act", folder), read_code("elsewhere/v2.py:act", folder)
    assert (str(first), str(second)) == ("v1.py:act", "v2.py:act")
    assert len({first, second}) == (1 if same else 2)
    assert [[*sources_of(each).files] for each in (first, second)] == [["v1.py"], ["v2.py"]]


def test_two_names_in_one_file_differ(write):
    folder = write({"m.py": CODE + "other = act"})
    assert read_code("m.py:act", folder) != read_code("m.py:other", folder)


def test_the_digest_that_exports_store_never_changes():
    source = b"class A:\n  def f(x, *, y, z=None):\n    return f'a{x!r:>{y}}b' 'c', {**x}, u'\\xe9'"
    assert code_digest("m.py", "A", {"m.py": source}).startswith("a0974af6d5536251")


IMPORTS = {
    "import layers\ndef get(): return layers.VALUE": "nets/layers.py",
    "def get():\n from layers import VALUE\n return VALUE": "nets/layers.py",
    "from .layers import VALUE\ndef get(): return VALUE": "nets/layers.py",
    "from . import layers\ndef get(): return layers.VALUE": "nets/layers.py",
    "import nets.layers\ndef get(): return nets.layers.VALUE": "nets/layers.py",
    "from common import VALUE\ndef get(): return VALUE": "common.py",
    "from parts.deep import *\ndef get(): return VALUE": "nets/parts/deep.py",
    "import importlib\ndef get(): return importlib.import_module('layers').VALUE": "nets/layers.py",
    "from importlib import import_module\ndef get(kind='deep'):\n"
    " return import_module(f'parts.{kind}').VALUE": "nets/parts/deep.py",
    "from importlib import import_module as find\ndef get(kind='layers'):\n"
    " return find(kind).VALUE": "nets/layers.py",
    "import importlib\ndef get():\n"
    " return importlib.import_module('.layers', __package__).VALUE": "nets/layers.py",
    "import importlib\ndef get():\n"
    " return importlib.import_module(__package__ + '.layers').VALUE": "nets/layers.py",
    "def get(): return __import__('layers').VALUE": "nets/layers.py",
}


@pytest.mark.parametrize(("entry", "imported"), IMPORTS.items())
@pytest.mark.parametrize("package", [{}, {"nets/__init__.py": ""}])
def test_an_imported_module_is_part_of_the_snapshot(write, entry, imported, package):
    def read(value):
        folder = write({**package, "nets/m.py": entry, imported: f"VALUE = {value}"})
        return read_code("nets/m.py:get", folder)

    first, second = read(1), read(2)
    read_again = load(first)
    write({imported: "VALUE = 3"})
    assert (load(second)(), read_again()) == (2, 1)


@pytest.mark.parametrize(
    "edit",
    [
        "sys.path.insert(0, str(Path(__file__).resolve().parents[1] / 'lib'))",
        "sys.path.append(os.path.join(os.path.dirname(__file__), '..', 'lib'))",
        "ROOT = Path(__file__).parent.parent\nsys.path += [str(ROOT) + '/lib']",
        "sys.path.append('FOLDER/lib')",
        "import paths",
        "# PYTHONPATH",
    ],
)
def test_a_module_that_sys_path_leads_to_is_part_of_the_snapshot(
    write, tmp_path, monkeypatch, edit
):
    monkeypatch.setattr("sys.path", sys.path.copy())
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/lib" if "PYTHONPATH" in edit else "")
    entry = f"import os, sys\nfrom pathlib import Path\n{edit.replace('FOLDER', str(tmp_path))}\n"
    write({"work/m.py": entry + "from far.net import get"})
    write({"work/paths.py": f"import sys\nsys.path.append('{tmp_path}/lib')"})
    write({"lib/far/net.py": "from .size import VALUE\ndef get(): return VALUE, __file__"})

    def read(value):
        return read_code("m.py:get", write({"lib/far/size.py": f"VALUE = {value}"}) / "work")

    first, second = read(1), read(2)
    assert [load(each)() for each in (first, second)] == [
        (value, f"{tmp_path}/lib/far/net.py") for value in (1, 2)
    ]
    write({f"out/code/{name}": text.decode() for name, text in sources_of(first).files.items()})
    assert read_code("m.py:get", tmp_path / "out/code") == first


def test_a_folder_that_only_running_can_tell_is_refused_if_an_import_needs_it(write):
    edit = "import os, sys\nsys.path.append(os.environ['LIB'])\n"
    folder = write({"needs.py": edit + "import far", "does_not.py": edit})
    with pytest.raises(InputError, match=r"needs\.py adds a folder to sys\.path.* `far`"):
        read_code("needs.py:get", folder)
    assert [*sources_of(read_code("does_not.py:get", folder)).files] == ["does_not.py"]


def test_only_what_is_imported_is_taken(write):
    files = {"nets/__init__.py": "", "nets/tiny.py": "from .sizes import *", "nets/sizes.py": ""}
    folder = write({**files, "nets/notes.py": "", "train.py": ""})
    reference = read_code("nets/tiny.py:build", folder)
    assert reference.file == "nets/tiny.py"
    assert ({*sources_of(reference).files}, sources_of(reference).root) == ({*files}, folder)


def test_a_snapshot_from_elsewhere_runs_unless_it_was_changed():
    files = {"far.py": b"import near\ndef get(): return near.VALUE", "near.py": b"VALUE = 'far'"}
    reference = CodeReference("far.py", "get", code_digest("far.py", "get", files))
    for wrong in ({**files, "near.py": b"VALUE = 0"}, {"far.py": files["far.py"]}):
        with pytest.raises(InputError, match="changed, or is incomplete"):
            provide(reference, Sources(wrong))
    provide(reference, pickle.loads(pickle.dumps(Sources(files))))
    assert load(reference)() == "far"


def test_a_live_object_in_a_file_is_that_files_code(write, monkeypatch):
    folder = write({"live_in_a_file.py": CODE})
    monkeypatch.syspath_prepend(folder)
    act = importlib.import_module("live_in_a_file").act
    assert read_code("live_in_a_file.py:act", folder) == (reference := read_code(act))
    assert load(reference) is act
    assert sources_of(reference).files == {"live_in_a_file.py": CODE.encode()}


def test_a_librarys_class_is_stored_as_one_import():
    sources = sources_of(reference := read_code(torch.nn.Hardswish))
    assert [*sources.files.values()] == [b"from torch.nn.modules.activation import Hardswish\n"]
    provide(reference, sources)
    assert load(reference) is torch.nn.Hardswish


def test_any_other_live_object_runs_here():
    targets = [lambda x: x, lambda x: -x, functools.partial(torch.nn.ELU, 2.0)]
    references = [read_code(each) for each in targets]
    assert [load(each) for each in references] == targets
