"""Classes and functions that no file holds, such as a notebook's: their identity and copy."""

import sys
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle
from joblib.hashing import NumpyHasher

from reca_search.errors import InputError
from reca_search.user_code.imports import SITE_FOLDERS

_STAND_IN = "FINGERPRINT_OF_LIVE_CODE = "
_ABOUT_A_CLASS = {"__dict__", "__weakref__", "__doc__", "__slotnames__", "__firstlineno__"}


def _is_the_users(module_name: str | None) -> bool:
    """Whether a module is neither Python's, nor installed, nor ours."""
    name = module_name or "__main__"
    if name == "__main__" or name not in sys.modules:
        return True
    top, file = name.partition(".")[0], vars(sys.modules[name]).get("__file__")
    known = top in sys.stdlib_module_names or top == "reca_search"
    return (
        bool(file)
        and Path(str(file)).is_absolute()
        and not (known or SITE_FOLDERS & {*Path(str(file)).parts})
    )


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)


class _Hasher(NumpyHasher):
    """Hashes code with the values that it uses, but not where it was typed, or when."""

    dispatch_table = cloudpickle.Pickler.dispatch_table

    def __init__(self) -> None:
        super().__init__("sha1")
        self._begun: set[int] = set()  # code may refer to itself

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        super().save(self._meaning(obj))

    def _meaning(self, obj: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(obj, torch.Tensor) and not torch.nn.parameter.is_lazy(obj):
            values = obj.detach().to_dense().cpu().flatten().contiguous()
            return str(obj.dtype), [*obj.shape], values.view(torch.uint8).numpy()
        if torch and isinstance(obj, torch.Generator):
            return self._meaning(obj.get_state())
        if isinstance(obj, types.CodeType):
            return obj.co_code, obj.co_consts, obj.co_names, obj.co_varnames
        if isinstance(obj, frozenset):
            return set(obj)
        is_module = isinstance(obj, types.ModuleType)
        if not (is_module or isinstance(obj, type | types.FunctionType)):
            return obj
        home = obj.__name__ if is_module else obj.__module__
        # A library's name for a closure, such as a decorator's wrapper, does not say what it holds.
        is_closure = isinstance(obj, types.FunctionType) and "<" in obj.__code__.co_qualname
        if not (_is_the_users(home) or is_closure) or id(obj) in self._begun:
            return home, getattr(obj, "__qualname__", "")
        self._begun.add(id(obj))
        if is_module:
            return {name: each for name, each in vars(obj).items() if not name.startswith("__")}
        if isinstance(obj, type):
            return obj.__bases__, {k: v for k, v in vars(obj).items() if k not in _ABOUT_A_CLASS}
        used = {name: obj.__globals__.get(name) for name in _names_in(obj.__code__)}
        return obj.__code__, used, obj.__closure__, obj.__defaults__, obj.__kwdefaults__


@contextmanager
def _users_modules_by_value() -> Iterator[None]:
    """A worker may be unable to import them, or would find them edited."""
    new = sys.modules.keys() - cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in new if sys.modules[name] and _is_the_users(name)]
    modules = [each for each in modules if sys.modules.get(each.__name__) is each]
    for module in set(modules):
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in set(modules):
            cloudpickle.unregister_pickle_by_value(module)


def freeze(target: Any, name: str) -> tuple[bytes, bytes]:
    """A file that stands for `target` in a study's folder, and a pickle of it for the workers."""
    try:
        with _users_modules_by_value():
            copy = cloudpickle.dumps(target)
        fingerprint = _Hasher().hash(target)
    except Exception as error:
        raise InputError(
            f"{name} uses something that cannot be sent to a worker ({error}). Make that inside "
            f"{name}, or move {name} to a .py file"
        ) from error
    refusal = f"{name} was given from Python and is in no file, so only `reca_search.run` has it"
    return f"{_STAND_IN}{fingerprint!r}\nraise ImportError({refusal!r})\n".encode(), copy


def is_stand_in(files: Iterable[str]) -> bool:
    """Whether these stored files only stand for code that was given live."""
    return any(text.startswith(_STAND_IN) for text in files)
