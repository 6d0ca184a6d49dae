"""Gives each run its own initial weights, even if a user's code sets a seed of its own."""

import random
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

# Whatever takes a seed as its first argument, outside torch.
_SEEDERS = (
    *((random, name) for name in ("seed", "Random")),
    *((np.random, name) for name in ("seed", "default_rng", "RandomState", "SeedSequence")),
    *((np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")),
)
_SEED_NAMES = ("seed", "entropy", "key", "a", "x")
_Seed = int | float | str | bytes | list | tuple | np.integer | np.ndarray


def derived_seed(seed: int, name: object) -> int:
    """The seed of one of a run's separate streams of random numbers."""
    return zlib.crc32(f"{seed}/{name}".encode())


class FixedSeeds(TorchDispatchMode):
    """Notes in `found` whether code uses a seed that is not the run's. With `mix`, it gets another.

    Torch is watched where it draws, which finds every way to seed it, a Generator's too.
    """

    def __init__(self, seed: int, mix: bool) -> None:
        super().__init__()
        self.seed, self.mix = seed, mix
        self.found = False
        self.watching = False
        self.ours: set[int] = set()

    @contextmanager
    def watch(self, user: ModuleType | None = None) -> Iterator[None]:
        """Watch the block, in which torch's present seed counts as the run's.

        `user` may have run `from numpy.random import default_rng` before anyone watched.
        """
        self.ours.add(torch.initial_seed())
        seeders = {id(getattr(owner, name)) for owner, name in _SEEDERS}
        originals = [
            (module, name, value)
            for module in filter(None, (random, np.random, user))
            for name, value in vars(module).items()
            if id(value) in seeders
        ]
        for module, name, original in originals:
            setattr(module, name, self._watched(original))
        self.watching = True
        try:
            with self:
                yield
        finally:
            self.watching = False  # a library that was imported meanwhile keeps the stand-ins
            for module, name, original in originals:
                setattr(module, name, original)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For our own code, which seeds too."""
        was, self.watching = self.watching, False
        try:
            yield
        finally:
            self.watching = was

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.watching and torch.Tag.nondeterministic_seeded in getattr(func, "tags", ()):
            given = (*args, *kwargs.values(), torch.default_generator)
            generator = next(each for each in given if isinstance(each, torch.Generator))
            if generator.initial_seed() not in self.ours:
                seed = self._replaced(generator.initial_seed())
                if self.mix:
                    self.ours.add(generator.manual_seed(seed).initial_seed())
        return func(*args, **kwargs)

    def _replaced(self, seed: Any) -> Any:
        if not (self.watching and isinstance(seed, _Seed)):
            return seed
        self.found = True
        return derived_seed(self.seed, seed) if self.mix else seed

    def _watched(self, original: Any) -> Callable[..., Any]:
        def call(*args: Any, **named: Any) -> Any:
            named = {k: self._replaced(v) if k in _SEED_NAMES else v for k, v in named.items()}
            return original(*map(self._replaced, args[:1]), *args[1:], **named)

        if not isinstance(original, type):
            return call

        class StandIn(type):
            """Makes and recognises instances of the original class, and leaves subclasses alone."""

            def __call__(cls, *args: Any, **named: Any) -> Any:
                return (call if cls is made else super().__call__)(*args, **named)

            def __instancecheck__(cls, instance: object) -> bool:
                return type.__instancecheck__(original if cls is made else cls, instance)

        made = StandIn(original.__name__, (original,), {})
        return made
