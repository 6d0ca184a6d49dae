"""Loss scaling, which keeps float16's gradients from rounding to zero."""

import torch
from torch import Tensor

# Below torch's 65,536, at which a run would lose its first steps to overflows.
INITIAL_SCALE = 2.0**12
_STEPS_BEFORE_DOUBLING = 2000


class LossScale:
    """The scale halves when a gradient overflows, and every optimizer then skips that step.

    Unlike `torch.amp.GradScaler`, it has its tensors from the start and changes them in place, so
    a CUDA graph sees a restored checkpoint. The optimizers must be fused ones.
    """

    def __init__(self, optimizers: list[torch.optim.Optimizer], device: torch.device) -> None:
        self.scale = torch.tensor(INITIAL_SCALE, dtype=torch.float32, device=device)
        self.good_steps = torch.zeros_like(self.scale, dtype=torch.int32)
        self._overflowed = torch.zeros_like(self.scale)
        for optimizer in optimizers:
            optimizer.found_inf = self._overflowed  # type: ignore[attr-defined]

    def backward(self, loss: Tensor, parameters: list[Tensor]) -> Tensor:
        """Give the parameters their true gradients. Returns the loss, or NaN if no scale helps."""
        (loss * self.scale).backward()
        gradients = [each.grad for each in parameters if each.grad is not None]
        torch._amp_foreach_non_finite_check_and_unscale_(
            gradients, self._overflowed.zero_(), self.scale.reciprocal()
        )
        torch._amp_update_scale_(
            self.scale, self.good_steps, self._overflowed, 2.0, 0.5, _STEPS_BEFORE_DOUBLING
        )
        # Otherwise a run whose gradients are always NaN would skip every step, and be scored.
        return torch.where(self.scale < 1, torch.nan, loss)
