import os

import pytest

# Two test processes share the cores, where OpenMP's spinning threads would starve each other.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"


@pytest.fixture(scope="session", autouse=True)
def private_data_folders(tmp_path_factory):
    """No test reads or fills the user's own data and cache folders."""
    os.environ["RECA_SEARCH_DATA"] = str(tmp_path_factory.mktemp("data"))
    os.environ["RECA_SEARCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
