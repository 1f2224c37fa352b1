"""Gives a model that samples its own stream of random numbers."""

import contextlib
import random
import sys
from collections.abc import Iterator

import numpy as np


class Draws:
    """Seeds the global generators of Python, NumPy and PyTorch for one pass at a time."""

    def __init__(self) -> None:
        self.reseed(0)

    def reseed(self, seed: int) -> None:
        self._seeds = np.random.default_rng(seed)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """Passes within always get the same draws, and use up none of the stream."""
        seeds, self._seeds = self._seeds, np.random.default_rng([0, 1])
        try:
            yield
        finally:
            self._seeds = seeds

    @contextlib.contextmanager
    def fresh(self) -> Iterator[None]:
        """The next draws of the stream. Afterwards each generator is back in the state it had."""
        seed, torch = int(self._seeds.integers(2**32)), sys.modules.get("torch")
        generators = (torch.default_generator, *torch.cuda.default_generators) if torch else ()
        with contextlib.ExitStack() as restore:
            restore.callback(random.setstate, random.getstate())
            random.seed(seed)
            # A model that calls `np.random.choice` draws from NumPy's legacy generator.
            restore.callback(np.random.set_state, np.random.get_state(legacy=False))  # noqa: NPY002
            np.random.seed(seed)  # noqa: NPY002
            for generator in generators:
                restore.callback(generator.set_state, generator.get_state())
                generator.manual_seed(seed)
            yield
