from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch

from reca_search.errors import InputError
from reca_search.models.outputs import main_output


@dataclass
class Answer:
    logits: torch.Tensor


Named = namedtuple("Named", "features logits")
FORMS = [
    lambda y: y,
    lambda y: (y, -y),
    lambda y: [[y, -y], -y],
    lambda y: (y.sum(), None, y),
    lambda y: Named(-y, y),
    lambda y: {"features": -y, "logits": y},
    lambda y: {"aux": -y, "out": y},
    lambda y: {"scores": y, "aux": -y},
    lambda y: Answer(y),
]


@pytest.mark.parametrize("form", FORMS)
def test_the_main_output_is_found_also_in_a_compiled_step(form):
    y = torch.ones(2, 3)
    assert main_output(form(y)) is y
    compiled = torch.compile(lambda y: main_output(form(y)) + 1, backend="eager", fullgraph=True)
    torch.compiler.reset()
    assert torch.equal(compiled(y), y + 1)


@pytest.mark.parametrize("result", [None, (), "text", Answer(None)])
def test_a_result_without_a_tensor_is_refused(result):
    with pytest.raises(InputError, match="expected a tensor"):
        main_output(result)
