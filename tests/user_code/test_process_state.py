import random

import numpy as np
import pytest
import torch

from reca_search.activations import ReCA
from reca_search.activations.registry import find_family
from reca_search.models import build_model
from reca_search.user_code.process_state import preserved_process_state

# What a user's code may do, and an expression whose value that changes.
CHANGES = {
    "torch.set_default_dtype(torch.float64)": "torch.ones(1).dtype",
    "torch.set_default_device('meta')": "torch.ones(1).device",
    "torch.set_grad_enabled(False)": "torch.is_grad_enabled()",
    "torch.use_deterministic_algorithms(True)": "torch.are_deterministic_algorithms_enabled()",
    "torch.autograd.set_detect_anomaly(True)": "torch.is_anomaly_enabled()",
    "torch.set_float32_matmul_precision('medium')": "torch.backends.mkldnn.matmul.fp32_precision",
    "torch.backends.cuda.matmul.allow_tf32 = True": "torch.get_float32_matmul_precision()",
    "torch.backends.fp32_precision = 'tf32'": "torch.backends.cuda.matmul.fp32_precision",
    "torch.backends.cudnn.allow_tf32 = False": "torch.backends.cudnn.conv.fp32_precision",
    "torch.backends.cudnn.benchmark = True": "torch.backends.cudnn.benchmark",
    "torch.backends.mkldnn.enabled = False": "torch.backends.mkldnn.enabled",
    "torch.backends.cuda.enable_flash_sdp(False)": "torch.backends.cuda.flash_sdp_enabled()",
    "torch.set_autocast_enabled('cpu', True)": "(torch.eye(1) @ torch.eye(1)).dtype",
    "torch.set_flush_denormal(True)": "torch.tensor(1e-39).mul(0.5).item()",
    "torch.nn.modules.module.register_module_forward_hook(lambda *_: 0)": (
        "int(torch.nn.ReLU()(torch.ones(1)))"
    ),
}


def observed():
    return [eval(expression) for expression in CHANGES.values()]


@pytest.mark.parametrize(("change", "expression"), CHANGES.items())
def test_a_run_starts_without_what_earlier_code_set(change, expression):
    before, value = observed(), eval(expression)
    with preserved_process_state():
        exec(change)
        assert eval(expression) != value
    assert observed() == before


def test_our_own_hook_outlives_a_restore():
    with preserved_process_state():
        module = ReCA()
    module.beta.grad = torch.ones(())
    torch.optim.SGD(module.parameters(), 1).step()
    assert module.beta == 0


def test_reading_and_building_a_users_code_leave_the_callers_process_alone(tmp_path):
    changes = [change for change in CHANGES if "meta" not in change]
    changes += ["torch.set_num_threads(torch.get_num_threads() + 1)", "torch.manual_seed(1)"]
    changes += ["numpy.random.seed(1)", "random.seed(1)"]
    (tmp_path / "m.py").write_text(f"""
import numpy, random, torch
def meddle():
    {"; ".join(changes)}
meddle()
def act():
    meddle()
    return torch.nn.PReLU()
def build(classes):
    meddle()
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.ReLU(), torch.nn.Linear(4, classes))
""")

    def state():
        streams = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
        return observed(), torch.get_num_threads(), *streams, random.getstate()

    before = state()
    find_family(f"{tmp_path}/m.py:act")
    for model in ("small_cnn", f"{tmp_path}/m.py:build"):
        network = build_model(model, 3, (1, 2, 2), f"{tmp_path}/m.py:act", seed=0)
        assert {weight.dtype for weight in network.parameters()} == {torch.float32}
    assert state() == before
