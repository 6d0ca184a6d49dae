import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from reca_search.training import lanes
from reca_search.training.lanes import Lane
from reca_search.training.trainer import Trainer

pytestmark = pytest.mark.filterwarnings("error:training without")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def test_a_lane_keeps_its_random_numbers_while_another_has_a_turn(device):
    interrupted = threading.Event()

    def interrupt():
        with Lane(device).running():
            torch.manual_seed(1)
            interrupted.set()

    with ThreadPoolExecutor(1) as other, Lane(device).running():
        torch.manual_seed(0)
        expected = torch.rand(4, device=device)
        torch.manual_seed(0)
        other.submit(interrupt)
        assert not interrupted.wait(0.1)
        while not interrupted.is_set():
            lanes.give_way()
        assert torch.rand(4, device=device).equal(expected)


def test_runs_with_dropout_train_at_once_as_each_does_alone(trial, digits, own, device):
    def losses(seed):
        config = trial("reca", f"{own}:Net", seed, precision="float32", learning_rate=0.02)
        with Lane(device).running():
            run = Trainer(config, digits, device)
            found = [run.run_epoch().train_loss for _ in range(config.recipe.epochs)]
            del run
        return found

    alone = [losses(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as threads:
        together = [*threads.map(losses, range(4))]
    torch.testing.assert_close(together, alone, rtol=1e-3 * (device == "cuda"), atol=0)
