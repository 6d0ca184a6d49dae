"""How many trials run at once, and what each of them gets."""

import math
from dataclasses import dataclass, replace

from reca_search.config.study import Resources
from reca_search.errors import InputError
from reca_search.limits import usable_cores, usable_memory
from reca_search.settings import counted

GIB = 2**30
WORKER_BYTES = GIB // 2  # Python, torch and Ray, or a CUDA context, before any training
MOST_PER_CARD = 4


@dataclass(frozen=True)
class Node:
    """What one machine offers."""

    cores: int
    gpus: int
    memory: int
    gpu_memory: int = 0  # of its smallest card; 0 if unknown


@dataclass(frozen=True)
class ResourcePlan:
    """`parallel` trials at once, each with `threads` cores and one in `per_card` of a GPU."""

    device: str
    parallel: int
    threads: int
    per_card: int = 0

    @property
    def gpu_share(self) -> float:
        # Ray counts in ten-thousandths; rounding down lets all the shares fit on one card.
        return math.floor(10_000 / self.per_card) / 10_000 if self.per_card else 0

    def less_crowded(self) -> "ResourcePlan":
        """The plan with half as many trials on each card."""
        cards, per_card = math.ceil(self.parallel / self.per_card), max(1, self.per_card // 2)
        return replace(self, parallel=min(self.parallel, cards * per_card), per_card=per_card)

    def __str__(self) -> str:
        threads = counted(self.threads, "thread")
        each = f"{self.per_card} per GPU" if self.per_card else f"{threads} each"
        return f"{counted(self.parallel, 'trial')} at once on {self.device}, {each}"


def this_machine(resources: Resources) -> Node:
    """What this job may use of this machine."""
    import torch

    cards = range(0 if resources.device == "cpu" else torch.cuda.device_count())
    sizes = [torch.cuda.get_device_properties(card).total_memory for card in cards]
    return Node(usable_cores(), len(sizes), usable_memory(), min(sizes, default=0))


def device_of(resources: Resources, nodes: list[Node]) -> str:
    """The device to train on. Refuses a request for more than there is."""
    gpus = sum(node.gpus for node in nodes)
    if resources.device == "cuda" and not gpus:
        raise InputError(
            "resources.device asks for cuda, but 0 GPUs are available; use cpu or auto"
        )
    device = "cuda" if gpus and resources.device != "cpu" else "cpu"
    usable = _usable(nodes, device)
    parallel, threads = resources.parallel or 1, resources.threads or 1
    if parallel > _slots(usable, threads):
        raise InputError(
            f"resources asks for {counted(parallel, 'trial')} at once with "
            f"{counted(threads, 'core')} each, "
            f"but {sum(node.cores for node in usable)} are available"
        )
    return device


def _usable(nodes: list[Node], device: str) -> list[Node]:
    return [node for node in nodes if node.cores and (node.gpus or device == "cpu")]


def _slots(nodes: list[Node], threads: int) -> int:
    return sum(node.cores // threads for node in nodes)


def plan(resources: Resources, nodes: list[Node], trial_bytes: int, runs: int) -> ResourcePlan:
    """The plan for at most `runs` runs, of which the largest needs `trial_bytes` to train."""
    device = device_of(resources, nodes)
    nodes, threads = _usable(nodes, device), resources.threads or 1
    need = trial_bytes + WORKER_BYTES
    room = [node.gpu_memory if device == "cuda" else node.memory for node in nodes]
    if 0 < max(room) < need:
        raise InputError(
            f"a trial would need about {need / GIB:,.1f} GiB of memory on {device}, and there are "
            f"{max(room) / GIB:,.1f}; use a smaller model, input or training.batch_size"
        )
    fitting = [max(1, int(0.85 * each // need)) if each else MOST_PER_CARD for each in room]
    if device == "cuda":
        cards = sum(node.gpus for node in nodes)
        per_card = min(MOST_PER_CARD, *fitting)
        most = sum(min(node.cores // threads, node.gpus * per_card) for node in nodes)
        parallel = resources.parallel or min(most, runs)
        return ResourcePlan(device, parallel, threads, math.ceil(parallel / cards))
    # One thread per trial gets the most out of a core, so trials widen only into idle cores.
    most = sum(min(node.cores // threads, fit) for node, fit in zip(nodes, fitting, strict=True))
    parallel = resources.parallel or min(most, runs)
    widths = range(1, max(node.cores for node in nodes) + 1)
    widest = max(each for each in widths if _slots(nodes, each) >= parallel)
    return ResourcePlan(device, parallel, resources.threads or widest)
