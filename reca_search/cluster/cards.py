"""Finds this machine's GPUs, and tries torch on each before any trial does."""

import ctypes
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reca_search.errors import InputError

_OLDEST_IN_CUDA_13 = (7, 5)


@dataclass(frozen=True)
class Card:
    """One GPU. It has no free memory if another process holds it in exclusive mode."""

    capability: tuple[int, int]
    free_memory: int


def _has_driver() -> bool:
    """Of NVIDIA's or AMD's. Asking torch would take seconds."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()
    return True


def _unusable(what: str, error: Exception, remedy: str) -> InputError:
    import torch

    cause = str(error).strip().splitlines()[0].split(". ")[0]
    return InputError(
        f"torch {torch.__version__} cannot use {what}: {cause}. {remedy}; "
        "or set resources.device to cpu"
    )


def _install(build: str) -> str:
    return f"Install torch and torchvision {build}, as pytorch.org/get-started/locally shows"


def try_cards() -> list[Card]:
    """Run a kernel on each card. Raises InputError, with the remedy, if torch cannot."""
    import torch

    from reca_search.training.cuda.errors import is_out_of_memory

    for_cuda_12 = _install("built for CUDA 12.6 (cu126)")
    cards = []
    for index in range(torch.cuda.device_count()):
        try:
            card = torch.cuda.get_device_properties(index)
        except RuntimeError as error:
            old = f"{for_cuda_12}, which needs driver 525, or update the driver"
            remedy = old if "too old" in str(error) else "See whether `nvidia-smi` works"
            raise _unusable("the GPU's driver", error, remedy) from None
        capability = (card.major, card.minor)
        try:
            torch.ones(1, device=f"cuda:{index}").item()
            cards.append(Card(capability, torch.cuda.mem_get_info(index)[0]))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                remedy = "Leave the card out of CUDA_VISIBLE_DEVICES"
                if "no kernel image" in str(error):
                    too_old = capability < _OLDEST_IN_CUDA_13
                    remedy = for_cuda_12 if too_old else _install("built for the newest CUDA")
                raise _unusable(f"GPU {index}, {card.name}", error, remedy) from None
            cards.append(Card(capability, 0))
    return cards


def find_cards() -> list[Card]:
    """`try_cards` in a process of its own.

    A process that has used a card keeps some of its memory, and in exclusive mode all of the card.
    """
    if not _has_driver():
        return []
    done = subprocess.run([sys.executable, "-P", "-m", __name__], capture_output=True, text=True)
    if done.returncode:
        cause = "".join(done.stderr.strip().splitlines()[-1:]) or f"status {done.returncode}"
        raise InputError(f"trying the GPUs failed: {cause}; set resources.device to cpu")
    found = json.loads(done.stdout.splitlines()[-1])
    if isinstance(found, str):
        raise InputError(found)
    return [Card((major, minor), free) for major, minor, free in found]


if __name__ == "__main__":
    answer: Any
    try:
        answer = [(*card.capability, card.free_memory) for card in try_cards()]
    except InputError as refusal:
        answer = str(refusal)
    print(json.dumps(answer))
