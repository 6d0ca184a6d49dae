"""One run of a user's generator, an epoch at a time."""

import hashlib
import sys
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, chdir, closing
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook

from reca_search.activations.factory import is_activation
from reca_search.errors import InputError
from reca_search.models.seeding import derived_seed
from reca_search.settings import counted
from reca_search.tasks.loop import OwnLoop
from reca_search.training import probing
from reca_search.training.learned import LearnedSite
from reca_search.training.loop import checks, state
from reca_search.training.loop.own_rate import OwnRate
from reca_search.training.loop.run import LoopRun
from reca_search.training.records import SAME_WEIGHTS, Cost, Epoch, LoopFacts, RunConfig
from reca_search.training.step import seeded
from reca_search.user_code.loading import load, plain_names
from reca_search.user_code.reference import CodeReference

_END = object()


class _WeightsSeen(BaseException):
    """Ends a rehearsal, past any `except Exception` of the loop's."""


def _cost(parameters: Iterable[Tensor]) -> Cost:
    size = sum(each.numel() for each in parameters)
    return Cost(size, size, flops=0)


class LoopTrainer:
    """As `Trainer`, for a task that trains itself. The loop's own state lasts until `close`."""

    def __init__(
        self, config: RunConfig, task: OwnLoop, device: str, checkpoint: bytes | None = None
    ) -> None:
        self.config, self.task = config, task
        self._saved = state.from_bytes(checkpoint) if checkpoint else None
        self.history = [Epoch(**each) for each in self._saved["history"]] if self._saved else []
        self._paths = [*self._saved["paths"].numpy()] if self._saved else []
        self.run = LoopRun(config, torch.device(device), task.settings, self._saved)
        self._own_rate = OwnRate(self._saved["own_rate"] if self._saved else ())
        self.cost: Cost | None = None
        self.step_kind = None
        self._initial_weights, self._reseeded, self._rehearsal = "", False, False
        self._optimized: set[Tensor] = set()
        self._inputs: dict[nn.Module, probing.Seen] = {}
        self._life, self._watch = ExitStack(), ExitStack()
        self._loop: Iterator[Any] | None = None

    @property
    def facts(self) -> LoopFacts:
        return LoopFacts(self._initial_weights, "final" in self.run.used)

    def prepare(self) -> None:
        """The loop prepares itself, within its first epoch."""

    def close(self) -> None:
        """End the generator, and undo what it did to the process."""
        with self._life:
            self._watch.close()

    def _start(self) -> Iterator[Any]:
        code, enter = self.config.model.name, self._life.enter_context
        assert isinstance(code, CodeReference)
        if self.task.working_folder.is_dir():  # on another node it may not be
            enter(chdir(self.task.working_folder))
        enter(seeded(derived_seed(self.config.seed, "loop"), self.run.device))
        enter(register_optimizer_step_pre_hook(self._before_step))
        self._life.callback(setattr, sys, "argv", sys.argv)
        sys.argv = [code.file]  # or its argparse would read our command line
        self._life.callback(torch.compiler.reset)  # or runs would use up the recompile limit
        function = load(code, afresh=True)
        enter(plain_names(code))
        loop = function(self.run, **self.config.model.settings)
        if not isinstance(loop, Iterator):
            raise InputError("it is no generator; it must `yield` its score after each epoch")
        return enter(closing(loop)) if isinstance(loop, Generator) else loop

    def _see_call(self, module: nn.Module, arguments: tuple[Any, ...]) -> None:
        """Finds the activations that really run, which may be copies of those that we gave."""
        if isinstance(module, nn.TransformerDecoderLayer) and "activation" in module._modules:
            vars(module).pop("activation", None)  # copying such a layer hides ours behind F.relu
        if is_activation(module, self.config.activation.family):
            self.run.called[module] = None
            if arguments and module not in self._inputs:
                self._inputs[module] = probing.sample_of(arguments[0])

    def _before_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        groups = optimizer.param_groups
        if any(group["params"] and group["params"][0] not in self._optimized for group in groups):
            trained = [p for group in groups for p in group["params"]]
            if self.cost is None:
                self._see_weights(trained)
            self._optimized.update(trained)
            self.cost = _cost(self._optimized)
        if len(self._inputs) >= len(self.run.taken):
            self._watch.close()
        uses_ours = "learning_rate" in self.run.used
        base = self.config.recipe.learning_rate if uses_ours else optimizer.defaults.get("lr")
        self._own_rate.before_step(optimizer, base)

    def _see_weights(self, trained: Iterable[Tensor] = ()) -> None:
        """Note the network's size and, unless it is resumed, what it starts from."""
        # The first optimizer to step may hold only what is the same on every seed.
        shown = [p for model in self.run.models for p in model.parameters()]
        parameters = dict.fromkeys([*trained, *shown])
        self.cost = _cost(parameters)
        own = {p for each in (*self.run.called, *self.run.taken) for p in each.parameters()}
        if not self._saved:
            weights = [p.detach().float().cpu().numpy() for p in parameters if p not in own]
            digest = hashlib.sha256(b"".join(hashlib.sha256(w.tobytes()).digest() for w in weights))
            self._initial_weights = digest.hexdigest()[:16] if weights else ""
            self._reseeded = torch.initial_seed() != derived_seed(self.config.seed, "loop")
            self._paths = [probing.spreads(self.run.activations)]
        if self._rehearsal:
            raise _WeightsSeen

    def _next(self, watch: bool) -> Any:
        self._loop = self._loop or self._start()
        with self._watch:
            if watch:
                self._inputs = {}
                # Compiled code would pass the hook by.
                self._watch.enter_context(torch.compiler.set_stance("force_eager"))
                self._watch.enter_context(register_module_forward_pre_hook(self._see_call))
            yielded = next(self._loop, _END)
        if self.cost is None:  # it has no optimizer of torch's
            self._see_weights()
        return yielded

    def _require_other_weights_on_another_seed(self) -> None:
        """Only a loop that sets a seed of its own is rehearsed. The finals would find any other."""
        other = replace(self.config, seed=self.config.seed + 1)
        rehearsal = LoopTrainer(other, self.task, str(self.run.device))
        # Our own loop may be waiting at a `yield` under no_grad.
        with torch.inference_mode(False), torch.enable_grad(), closing(rehearsal):
            rehearsal._rehearsal = True
            try:
                rehearsal._next(watch=True)
            except _WeightsSeen:
                if rehearsal._initial_weights == self._initial_weights:
                    raise InputError(SAME_WEIGHTS) from None

    def run_epoch(self) -> Epoch:
        """Advance the loop to its next score, and add that to `history`."""
        config, start, first = self.config, time.perf_counter(), self._loop is None
        number, epochs = len(self.history) + 1, config.recipe.epochs
        yielded = self._next(watch=first or number == epochs)
        seconds = time.perf_counter() - start
        if yielded is _END:
            raise InputError(
                f"it ended after yielding {counted(number - 1, 'score')}, and must yield one for "
                f"each of run.epochs, which is {epochs}. To stop early, yield the last score again"
            )
        scores = checks.read_scores(yielded, self.task.summary.metric, number)
        if first:
            checks.require_uses(self.run, config, self.task.settings, self._optimized)
            if self._initial_weights and self._reseeded and "seed" not in self.run.used:
                self._require_other_weights_on_another_seed()
        if number == epochs:
            checks.require_finished_blends(self.run)
        self._paths.append(probing.spreads(self.run.activations))
        # Of a final run only the end is kept, so that no one can choose an epoch by its test score.
        kept = scores if not config.final or number == epochs else None
        self.history.append(Epoch(number, scores.get("train_loss"), None, seconds, kept))
        return self.history[-1]

    def checkpoint(self) -> bytes | None:
        """None unless the loop has called `run.resume`."""
        if not self.run.stateful:
            return None
        history, paths = [*map(asdict, self.history)], torch.from_numpy(np.stack(self._paths))
        ours = {"history": history, "paths": paths, "own_rate": self._own_rate.states()}
        return state.to_bytes(state.collect(self.run.stateful) | ours)

    def weights(self) -> None:
        """Only the loop can build its network again, so none are kept."""

    def learned(self) -> list[LearnedSite]:
        """Each activation that the loop called, over the inputs of its last epoch's first step."""
        names = {each: name for model in self.run.models for name, each in model.named_modules()}
        modules = {
            f"{place} {names.get(each, '')}".strip(): each
            for place, each in enumerate(self.run.activations, 1)
        }
        seen = {name: self._inputs[each] for name, each in modules.items() if each in self._inputs}
        return probing.learned_sites(modules, seen, np.stack(self._paths))
