"""Feeds a model that cannot take, or must not get, a batch of any size."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf


class Batching(NamedTuple):
    """How clouds are grouped for one call of the model.

    Attributes:
        least: A smaller batch is filled up with repeats of its clouds.
        most: How many different clouds may share a call, or None for any number.
    """

    least: int = 1
    most: int | None = None

    def run(self, function: Callable[..., Any], *batches: Any) -> Any:
        """`function(*batches)`, where every argument and result has a row for each cloud."""
        total = len(batches[0])
        most = self.most or total
        if self.least <= total <= most:
            return function(*batches)
        results = []
        for start in range(0, total, most):
            count = min(most, total - start)
            rows = start + np.arange(max(count, self.least)) % count
            result = function(*(_taken(batch, rows) for batch in batches))
            results.append(tf.nest.map_structure(lambda part, n=count: part[:n], result))
        return tf.nest.map_structure(_concatenated, *results)


# Tensors stay tensors, so that gradients can follow them.
def _taken(batch: Any, rows: np.ndarray) -> Any:
    return tf.gather(batch, rows) if tf.is_tensor(batch) else batch[rows]


def _concatenated(*parts: Any) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return (tf if tf.is_tensor(parts[0]) else sys.modules["torch"]).concat(parts, 0)
