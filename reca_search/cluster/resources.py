"""How many trials run at once, and what each of them gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from reca_search.cluster.cards import Card, find_cards
from reca_search.config.study import Resources
from reca_search.errors import InputError
from reca_search.limits import usable_cores, usable_memory
from reca_search.settings import counted

GIB = 2**30
WORKER_BYTES = GIB // 2  # Python, torch and Ray, or a CUDA context, before any training
# Of the host's memory: a worker with CUDA's libraries and the compiler. An allowance, not measured.
GPU_WORKER_BYTES = 3 * GIB
_MOST_COMPILERS = 8  # processes for each worker
_USABLE = 0.85  # of the memory


@dataclass(frozen=True)
class Node:
    """What one machine offers."""

    cores: int
    gpus: int
    memory: int
    gpu_memory: int | None = None  # what is free on its fullest card, if that is known
    capability: tuple[int, int] = (8, 0)  # of its oldest card


@dataclass(frozen=True)
class ResourcePlan:
    """`parallel` trials at once, each with `threads` cores, and at most `per_card` on a GPU."""

    device: str
    parallel: int
    threads: int
    per_card: int = 0
    gpus: int = field(default=0, compare=False)  # 0 for as few as hold the trials
    take_turns: bool = False  # the trials of a card train one at a time, an epoch each
    capability: tuple[int, int] = (8, 0)  # of the oldest card

    @property
    def cards(self) -> int:
        """How many are in use."""
        return min(self.parallel, self.gpus) or math.ceil(self.parallel / self.per_card)

    def less_crowded(self) -> "ResourcePlan":
        """The plan with half as many trials on each card."""
        per_card = max(1, self.per_card // 2)
        return replace(self, parallel=min(self.parallel, self.cards * per_card), per_card=per_card)

    def __str__(self) -> str:
        threads = counted(self.threads, "thread")
        each = f"{self.per_card} per GPU" if self.per_card else f"{threads} each"
        return f"{counted(self.parallel, 'trial')} at once on {self.device}, {each}"


def with_capability(node: Node, cards: Sequence[Card]) -> Node:
    return replace(node, capability=min(each.capability for each in cards)) if cards else node


def this_machine(resources: Resources) -> Node:
    """What this job may use of this machine."""
    cards = [] if resources.device == "cpu" else find_cards()
    free = min((card.free_memory for card in cards), default=None)
    return with_capability(Node(usable_cores(), len(cards), usable_memory(), free), cards)


def device_of(resources: Resources, nodes: list[Node]) -> str:
    """The device to train on. Refuses a request for more than there is."""
    gpus = sum(node.gpus for node in nodes)
    if resources.device == "cuda" and not gpus:
        raise InputError(
            "resources.device asks for cuda, but 0 GPUs are available to torch; use cpu or auto, "
            "or, if there is a card, install a build of torch for CUDA or ROCm"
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


def _widest(nodes: list[Node], parallel: int) -> int:
    """The most threads that each of that many trials can have."""
    widths = range(1, max(node.cores for node in nodes) + 1)
    return max(each for each in widths if _slots(nodes, each) >= parallel)


def _fitting(memory: int, need: int) -> int:
    return max(1, int(_USABLE * memory // need))


def _require_room(need: int, room: int, device: str, more: str = ";") -> None:
    if room < need:
        raise InputError(
            f"a trial would need about {need / GIB:,.1f} GiB of memory on {device}, and there are "
            f"{room / GIB:,.1f}{more} use a smaller model, input or training.batch_size"
        )


def plan(
    resources: Resources, nodes: list[Node], trial_bytes: int, runs: int, compiles: bool = False
) -> ResourcePlan:
    """The plan for at most `runs` runs, of which the largest needs `trial_bytes` to train.

    `compiles` says whether they are long enough for a GPU's step to be compiled.
    """
    device = device_of(resources, nodes)
    nodes, threads = _usable(nodes, device), resources.threads or 1
    need = trial_bytes + WORKER_BYTES
    if device == "cuda":
        return _plan_for_cards(resources, nodes, need, runs, compiles)
    if room := max(node.memory for node in nodes):
        _require_room(need, room, device)
    # One thread per trial gets the most out of a core, so trials widen only into idle cores.
    most = sum(min(node.cores // threads, _fitting(node.memory, need)) for node in nodes)
    parallel = resources.parallel or min(most, runs)
    return ResourcePlan(device, parallel, resources.threads or _widest(nodes, parallel))


def _plan_for_cards(
    resources: Resources, nodes: list[Node], need: int, runs: int, compiles: bool
) -> ResourcePlan:
    """Processes on one card only take turns. So a second is there only to hide compiling."""
    free = [node.gpu_memory for node in nodes if node.gpu_memory is not None]
    for room in free:
        advice = "if other programs use it, leave it out of CUDA_VISIBLE_DEVICES; otherwise"
        _require_room(need, room, "cuda", f" free on the fullest card; {advice}")
    per_card = min([2 if compiles else 1, *(_fitting(room, need) for room in free)])
    slots = [node.cores // (resources.threads or 1) for node in nodes]
    workers = [
        min(cores, node.gpus * per_card, _fitting(node.memory, GPU_WORKER_BYTES))
        for node, cores in zip(nodes, slots, strict=True)
    ]
    parallel = resources.parallel or min(sum(workers), runs)
    room_for = slots if resources.parallel else workers
    cards = sum(min(node.gpus, most) for node, most in zip(nodes, room_for, strict=True))
    # A worker has a compiling process for each of its cores, as far as the host's memory goes.
    spare = int(_USABLE * sum(node.memory for node in nodes)) // parallel - GPU_WORKER_BYTES
    threads = max(1, min(_widest(nodes, parallel), _MOST_COMPILERS, spare // WORKER_BYTES))
    per_card = math.ceil(parallel / cards)
    return ResourcePlan(
        "cuda",
        parallel,
        resources.threads or threads,
        per_card,
        cards,
        take_turns=per_card > 1 and not resources.parallel,
        capability=min(node.capability for node in nodes),
    )
