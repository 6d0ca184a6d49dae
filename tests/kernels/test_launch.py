import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from reca_search.kernels.launch import Kernel


def add_one(parts, x):
    for part in numba.prange(parts):
        x[part] += 1


def compiles():
    """Whether a kernel that knows only the files has to compile. Either way it must be right."""
    kernel, x = Kernel(add_one), np.zeros(1)
    kernel(1, x)
    assert x.tolist() == [1]
    return bool(kernel._serial.stats.cache_misses)


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("nbi", lambda content: b""),
        ("nbi", lambda content: content[:-20]),
        ("nbc", lambda content: b""),
        ("nbc", lambda content: content[::-1]),
        ("nbc", lambda content: content[:1000] + b"\xff" * 100 + content[1100:]),
    ],
)
def test_a_damaged_file_of_the_cache_is_made_again(suffix, damage, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert compiles()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_two_threads_call_an_activation_on_a_system_without_openmp():
    program = """
import sys
sys.modules.update({"numba.np.ufunc.omppool": None, "numba.np.ufunc.tbbpool": None})
from concurrent.futures import ThreadPoolExecutor
import numba, torch
from reca_search.activations import ReCA

torch.set_num_threads(2)
activation, x = ReCA(), torch.linspace(-3, 3, 2**20)
expected = activation(x)
with ThreadPoolExecutor(2) as pool:
    same = all(pool.map(lambda _: torch.equal(activation(x), expected), range(40)))
print(numba.threading_layer(), same)
"""
    two = os.environ | {"NUMBA_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", program], env=two, capture_output=True, text=True)
    assert done.stdout == "workqueue True\n", done.stderr
