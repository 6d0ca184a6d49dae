"""Cards that fail with torch's own errors, in its own words."""

from types import SimpleNamespace

import pytest
import torch

from reca_search import InputError
from reca_search.cluster import cards
from reca_search.cluster.cards import Card

NO_KERNEL = torch.AcceleratorError(
    "CUDA error: no kernel image is available for execution on the device\nSearch for ..."
)
OLD_DRIVER = RuntimeError(
    "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU"
)


def pretend(monkeypatch, capability, on_start=None, on_kernel=None):
    def properties(index):
        if on_start:
            raise on_start
        return SimpleNamespace(name="Tesla", major=capability[0], minor=capability[1])

    def ones(count, device):
        if on_kernel and device == "cuda:1":
            raise on_kernel
        return torch.tensor(1)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (5, 16))
    monkeypatch.setattr(torch, "ones", ones)


@pytest.mark.parametrize(
    ("capability", "failure", "words"),
    [
        ((8, 0), {"on_start": OLD_DRIVER}, r"too old \(found version 12020\)\. Install .*cu126"),
        ((7, 0), {"on_kernel": NO_KERNEL}, "GPU 1, Tesla: .*no kernel image.*cu126"),
        ((13, 0), {"on_kernel": NO_KERNEL}, "the newest CUDA"),
    ],
)
def test_a_card_that_torch_cannot_use_is_refused_with_the_build_to_install(
    monkeypatch, capability, failure, words
):
    pretend(monkeypatch, capability, **failure)
    with pytest.raises(InputError, match=words):
        cards.try_cards()


def test_a_card_offers_its_free_memory_and_none_if_another_process_holds_it(monkeypatch):
    held = torch.AcceleratorError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
    pretend(monkeypatch, (7, 5), on_kernel=held)
    assert cards.try_cards() == [Card((7, 5), 5), Card((7, 5), 0)]


PRETEND_TORCH = """
from types import SimpleNamespace as Fields
ones = lambda count, device: Fields(item=int)
cuda = Fields(
    device_count=lambda: 1,
    get_device_properties=lambda index: Fields(major=8, minor=6),
    mem_get_info=lambda index: print("a stray line") or (5, 16),
)
"""


def test_the_cards_are_tried_in_another_process(monkeypatch, tmp_path):
    (tmp_path / "torch.py").write_text(PRETEND_TORCH)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(cards, "_has_driver", lambda: True)
    assert cards.find_cards() == [Card((8, 6), 5)]
