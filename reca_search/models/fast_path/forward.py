"""Puts a model on the fast path, which it leaves for good if its self-check fails."""

import warnings
import weakref
from typing import Any

import torch
from torch import Tensor, nn

from reca_search.kernels.launch import kernels_serve
from reca_search.models.fast_path.interception import FastFunctions, is_checkpointed
from reca_search.models.fast_path.self_check import check
from reca_search.user_code.tracebacks import describe_error


def use_fast_path(model: nn.Module) -> None:
    """From now on, the model's calls on one batch of CPU inputs use our kernels."""
    if not isinstance(model, torch.jit.ScriptModule) and "forward" not in vars(model):
        vars(model)["forward"] = _FastForward(model)


class _FastForward:
    """A model's `forward`, which is checked on its first batch in training and in evaluation."""

    def __init__(self, model: nn.Module) -> None:
        self._model = weakref.ref(model)  # a cycle would keep the weights after their run
        self._served: dict[tuple[bool, bool], bool] = {}

    def __reduce__(self) -> Any:
        return _FastForward, (self._model(),)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        model: Any = self._model()
        if len(args) == 1 and isinstance(args[0], Tensor) and not kwargs and self._serves(*args):
            with FastFunctions():
                return type(model).forward(model, *args)
        return type(model).forward(model, *args, **kwargs)

    def _serves(self, batch: Tensor) -> bool:
        model: Any = self._model()
        if not batch.is_cpu:
            del model.forward  # so that a GPU's compiler finds the model as it was written
            return False
        if not kernels_serve() or is_checkpointed() or torch.is_autocast_enabled("cpu"):
            return False
        mode = model.training, torch.is_grad_enabled()
        if mode not in self._served:
            try:
                self._served[mode] = check(model, batch)
            except Exception as error:
                del model.forward
                reason = describe_error(error)
                warnings.warn(f"training without the CPU's fast path: {reason}", stacklevel=1)
                return False
        return self._served[mode]
