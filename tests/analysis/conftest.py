import pytest

from tests.analysis.simulated import planted_study, sites, write_finals, write_study, write_tuning

SCORES = {
    "relu": [0.700, 0.704, 0.698, 0.702, 0.696],
    "swish": [0.690, 0.694, 0.688, 0.695, 0.693],
    "reca": [0.715, 0.724, 0.718, 0.722, 0.721],
    "sigmoid": [0.703, 0.701, 0.706, 0.699, 0.704],
}


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A pruned search with finals, in which reca wins by 2 points. Tests do not change it."""
    folder = write_study(tmp_path_factory.mktemp("finished"), planted_study(0, count=40))
    write_finals(folder, SCORES, learned_sites=lambda: sites(shape=(4, 3, 3)))
    write_tuning(folder)
    return folder
