import pytest

from tests.search.simulation import Simulation


@pytest.fixture
def simulation(tmp_path):
    return Simulation(tmp_path)
