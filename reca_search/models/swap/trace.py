"""Runs a model on an example, and records each activation that it calls and from where."""

import inspect
import linecache
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from reca_search.models.swap.axes import ChannelAxes
from reca_search.models.swap.inline_formulas import InlineFormulas, Place
from reca_search.models.swap.kinds import RECTIFYING_FUNCTIONS, ActivationKind, kind_of
from reca_search.models.swap.operations import Operation, OperationWatcher
from reca_search.user_code.process_state import preserved_process_state
from reca_search.user_code.tracebacks import reported_as

Example = Tensor | tuple[Any, ...] | Mapping[str, Any]
Method = tuple[str, str]  # a module's name in the model, and one of its methods
Position = tuple[CodeType, tuple[int | None, ...]]

# A run is written down with one letter for each of these functions, and A for an activation. A
# squeeze-and-excite then reads: Pool, Linear or Conv, Activation, Linear or Conv, Gate, Multiply.
_LETTERS = {
    "P": r"mean|(adaptive_)?avg_pool\dd",
    "L": "linear",
    "C": r"conv(_transpose)?\dd",
    "G": "(hard)?sigmoid",
    "M": "i?r?mul",
}
_SQUEEZE_AND_EXCITE = re.compile("(?<=P[LC])A(?=[LC]GM)")
_NOT_THE_MODELS_CODE = (Path(torch.__file__).parent, Path(__file__).parent)


@dataclass(frozen=True)
class MethodRun:
    """One run of a method, and the frames from it down to an activation."""

    method: Method
    run: int  # tells this run of the method from its others
    frames: tuple[Position, ...]


@dataclass(eq=False)
class ActivationCall:
    """One call of an activation."""

    slot: str  # the activation module's name in the model, or "" for a function
    title: str  # the module's class, or the function's name
    shape: tuple[int, ...]
    device: torch.device
    dtype: torch.dtype
    axis: int | None  # of the channels, if its input's history shows it
    format_1_axis: int  # the last if a linear layer ran just before, else 1
    scopes: list[MethodRun]  # innermost first
    on_weights: bool  # it keeps parameters positive, and is no activation
    formula: Place | None = None  # of an inline formula that it is a part of
    in_squeeze_excite: bool = False
    write_back: bool = False  # it works in place, and the model goes on to read its input
    function: Callable[[Tensor], Tensor] | None = None  # of a functional call, with its arguments

    @property
    def module(self) -> str:
        """The name by which `include` and `exclude` reach it."""
        return self.slot or self.scopes[0].method[0]


@dataclass
class Trace:
    """What one run of the example showed."""

    calls: list[ActivationCall]
    branching: set[Method]  # those that test a tensor's value
    hand_written: list[Place]  # inline, and with no rectifier


def _call(function: Callable[..., Tensor], args: Any, kwargs: Any, x: Tensor) -> Tensor:
    return function(x, *args, **kwargs)


def run_example(model: nn.Module, example: Example, training: bool, failure: str = "") -> Any:
    """The model's output in one mode. Its own mode, the example and random generators are kept."""
    modes = {module: module.training for module in model.modules()}
    model.train(training)
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._NormBase):
            module.eval()  # the example may be a single image
    example = tree_map_only(Tensor, torch.clone, example)
    args = example if isinstance(example, tuple) else (example,)
    cards = {p.device.index for p in model.parameters() if p.is_cuda}
    failure = failure or f"on the example in {'training' if training else 'evaluation'} mode"
    with preserved_process_state(), torch.random.fork_rng(cards), torch.no_grad():
        with reported_as(f"the model fails {failure}"):
            output = model(**example) if isinstance(example, Mapping) else model(*args)
        for module, mode in modes.items():
            module.training = mode
        return output


def tensors_in(output: Any) -> list[Tensor]:
    """The tensors in a model's output, which may be nested or an object with attributes."""
    parts = [
        each if isinstance(each, Tensor) else getattr(each, "__dict__", None)
        for each in tree_leaves(output)
    ]
    return [each for each in tree_leaves(parts) if isinstance(each, Tensor)]


def trace(
    model: nn.Module, kinds: Mapping[str, ActivationKind], example: Example, training: bool
) -> Trace:
    """Record one run. `kinds` names the modules that are rectifiers or gates as a whole."""
    recorder = _Recorder(model)
    with ExitStack() as hooks, recorder, recorder.operations:
        for name, kind in kinds.items():
            module, leave = model.get_submodule(name), partial(recorder.leave, name, kind)
            hooks.enter_context(module.register_forward_pre_hook(recorder.enter))
            hooks.enter_context(module.register_forward_hook(leave, with_kwargs=True))
        output = run_example(model, example, training)
    recorder.runs.clear()  # the frames hold every tensor of the run, in a cycle
    recorder.note_reads(output)
    recorder.formulas.note_use(tensors_in(output))
    for call in recorder.trace.calls:
        call.formula = recorder.formulas.place_of(call)
    for found in _SQUEEZE_AND_EXCITE.finditer(recorder.letters):
        recorder.trace.calls[recorder.letters.count("A", 0, found.start())].in_squeeze_excite = True
    return recorder.trace


@lru_cache
def methods_of(kind: Any) -> dict[CodeType, str]:
    """The methods that a module's class adds, by their code."""
    members: list[tuple[str, Any]] = inspect.getmembers_static(kind, inspect.isfunction)
    own = [(name, function) for name, function in members if not hasattr(nn.Module, name)]
    return {
        inspect.unwrap(function).__code__: name
        for name, function in [*own, ("forward", kind.forward)]
        if not name.startswith("__") and hasattr(inspect.unwrap(function), "__code__")
    }


class _Recorder(TorchFunctionMode):
    def __init__(self, model: nn.Module) -> None:
        self.letters = ""
        self.runs: dict[FrameType, int] = {}
        self.operations = OperationWatcher(self._follow)
        self.formulas = InlineFormulas(self._place_in_reach_of)
        self.trace = Trace([], set(), self.formulas.hand_written)
        self._axes = ChannelAxes()
        self._model = model
        self._names = {id(module): name for name, module in model.named_modules()}
        self._depth = 0  # inside an activation module, whose own operations are not the model's
        self._overwritten: dict[int, tuple[Tensor, ActivationCall]] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self._depth:
            return func(*args, **kwargs)
        self.note_reads((args, kwargs))
        name = getattr(func, "__name__", "").strip("_")
        if func in RECTIFYING_FUNCTIONS:
            self._depth += 1
            result = self._record("", name, tree_leaves((args, kwargs))[0], func(*args, **kwargs))
            named = {key: value for key, value in kwargs.items() if key != "input"}
            self.trace.calls[-1].function = partial(_call, func, args[1:], named)
            self._depth -= 1
            return result
        result = func(*args, **kwargs)
        if name in ("bool", "item"):
            self._note_branch()
        self.letters += "".join(k for k, names in _LETTERS.items() if re.fullmatch(names, name))
        return result

    def enter(self, module: nn.Module, args: Any) -> None:
        self._depth += 1

    def leave(self, name: str, kind: str, module: Any, args: Any, kwargs: Any, result: Any) -> Any:
        if self._depth == 1:
            self.note_reads((args, kwargs))
            x = tree_leaves((args, kwargs))[0]
            if kind == "gate":
                self.letters += "G"
                self.formulas.note_gate(x, result)
            else:
                result = self._record(name, type(module).__name__, x, result)
        self._depth -= 1
        return result

    def note_reads(self, values: Any) -> None:
        for value in tree_leaves(values):
            if isinstance(value, Tensor) and id(_memory(value)) in self._overwritten:
                self._overwritten[id(_memory(value))][1].write_back = True

    def _follow(self, operation: Operation) -> None:
        self._axes.follow(operation)
        if not self._depth:
            self.formulas.follow(operation, any(map(self._axes.has_history, operation.inputs)))

    def _record(self, slot: str, title: str, x: Tensor, result: Tensor) -> Tensor:
        call = ActivationCall(
            slot,
            title,
            tuple(x.shape),
            x.device,
            x.dtype,
            self._axes.axis_of(x),
            format_1_axis=-1 if self.letters.rstrip("M").endswith("L") else 1,
            scopes=list(self._scopes()),
            on_weights=self.operations.is_weight(x),
        )
        self.trace.calls.append(call)
        self.letters += "A"
        if result is x:
            # The model gets a copy, so any later use of x is a use that needs the write in place.
            call.write_back = x._base is not None and id(x._base) in self._overwritten
            self._overwritten[id(_memory(x))] = _memory(x), call
        output = result.clone() if result is x else result
        self.formulas.note_rectifier(call, x, [result, output])
        return output

    def _place_in_reach_of(self, call: ActivationCall | None) -> Place | None:
        """The running line, unless it lies in a later layer, such as a norm or a pooling."""
        scope = next(self._scopes())
        if call and scope.run not in {each.run for each in call.scopes}:
            module = self._model.get_submodule(scope.method[0])
            if type(module).__module__.startswith("torch.") or not kind_of(module):
                return None
        return scope.method[0], next(
            f"{frame.f_code.co_filename}, line {line}"
            for frame, line in traceback.walk_stack(inspect.currentframe())
            if not any(map(Path(frame.f_code.co_filename).is_relative_to, _NOT_THE_MODELS_CODE))
        )

    def _note_branch(self) -> None:
        scope = next(self._scopes())
        code, (line, *_) = scope.frames[-1] if scope.frames else (None, (None,))
        source = linecache.getline(code.co_filename, line) if code and line else ""
        if not source.lstrip().startswith("assert"):
            self.trace.branching.add(scope.method)

    def _scopes(self) -> Iterator[MethodRun]:
        frames: tuple[Position, ...] = ()
        frame = inspect.currentframe()
        while frame and frame.f_code is not run_example.__code__:
            code = frame.f_code
            if code.co_filename != __file__:
                frames += ((code, _position(code, frame.f_lasti)),)
            owner: Any = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
            if id(owner) in self._names and (name := methods_of(owner.__class__).get(code)):
                method = self._names[id(owner)], name
                yield MethodRun(method, self.runs.setdefault(frame, len(self.runs)), frames)
                if method == ("", "forward"):
                    return
            frame = frame.f_back
        yield MethodRun(("", "forward"), -1, frames)  # a decorator can hide the model's own forward


def _memory(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


@lru_cache(maxsize=4096)
def _position(code: CodeType, offset: int) -> tuple[int | None, ...]:
    """Lines and columns. The offset itself shifts as the interpreter specialises a call."""
    return next(islice(code.co_positions(), offset // 2, None))
