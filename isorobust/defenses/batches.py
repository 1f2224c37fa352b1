"""Training data as users have it, as NumPy batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from isorobust import storage
from isorobust.attacks import inputs
from isorobust.data.dataset import same_size_groups


class Batches:
    """Arrays `x` and `y`, or a `tf.data.Dataset` of such pairs, batched or not.

    Attributes:
        count: Batches in an epoch, if that is known.
    """

    def __init__(self, x: Any, y: Any, batch_size: int) -> None:
        self.batch_size = batch_size
        self.dataset = None
        if isinstance(x, tf.data.Dataset):
            spec = x.element_spec
            if y is not None or not isinstance(spec, tuple) or len(spec) != 2:
                raise ValueError(
                    "A dataset must yield (clouds, labels) pairs, and then takes no y."
                )
            self.dataset = x.batch(batch_size) if spec[0].shape.rank == 2 else x
            size = int(self.dataset.cardinality())
            if size == tf.data.INFINITE_CARDINALITY:
                raise ValueError("This dataset never ends. Give one epoch, without repeat().")
            self.count = size if size >= 0 else None
        else:
            if y is None:
                raise ValueError("Training needs labels y.")
            self.clouds = inputs.as_clouds(x)
            self.labels = np.asarray(y)
            self.check_labels(None)
            self.count = sum(1 for _ in same_size_groups(self.clouds, batch_size))
        if self.count == 0:
            raise ValueError("There are no clouds.")

    def check_labels(self, num_classes: int | None) -> None:
        """Refuses an array's bad label now, and not after some steps."""
        if self.dataset is None:
            inputs.as_labels(self.labels, len(self.clouds), num_classes)

    def epoch(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Arrays come in a new order each time, and a dataset as it is."""
        if self.dataset is not None:
            yield from self.dataset.as_numpy_iterator()
            return
        order = rng.permutation(len(self.clouds))
        for rows in same_size_groups([self.clouds[row] for row in order], self.batch_size):
            yield np.array([self.clouds[row] for row in order[rows]]), self.labels[order[rows]]

    def fingerprint(self) -> str:
        """To tell whether a checkpoint is of this data. Of a dataset, only the layout is known."""
        if self.dataset is not None:
            return f"{self.dataset.element_spec}, {self.count}"
        return storage.fingerprint([*self.clouds, self.labels])
