"""Training data as users have it, as NumPy batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from isorobust import storage
from isorobust.attacks import inputs
from isorobust.data.dataset import at_rows, same_size_groups
from isorobust.geometry.meshes import checked_faces_of_each


class Batches:
    """Arrays `x` and `y`, or a `tf.data.Dataset` of such pairs, batched or not.

    For meshes, arrays come with `faces`, and a dataset has `(vertices, faces)` in place of clouds.

    Attributes:
        count: Batches in an epoch, if that is known.
    """

    def __init__(self, x: Any, y: Any, faces: Any, batch_size: int) -> None:
        self.batch_size = batch_size
        self.dataset = None
        if isinstance(x, tf.data.Dataset):
            spec = x.element_spec
            if y is not None or faces is not None or not isinstance(spec, tuple) or len(spec) != 2:
                raise ValueError(
                    "A dataset must yield (clouds, labels) pairs, and then takes no y or faces."
                )
            self.dataset = x.batch(batch_size) if tf.nest.flatten(spec)[0].shape.rank == 2 else x
            size = int(self.dataset.cardinality())
            if size == tf.data.INFINITE_CARDINALITY:
                raise ValueError("This dataset never ends. Give one epoch, without repeat().")
            self.count = size if size >= 0 else None
        else:
            if y is None:
                raise ValueError("Training needs labels y.")
            self.clouds = inputs.as_model_input(x)
            self.labels = np.asarray(y)
            self.faces = checked_faces_of_each(inputs.on_host(faces), self.clouds)
            self.check_labels(None)
            self.count = sum(1 for _ in self._groups(np.arange(len(self.clouds))))
        if self.count == 0:
            raise ValueError("There are no clouds.")

    def check_labels(self, num_classes: int | None) -> None:
        """Refuses an array's bad label now, and not after some steps."""
        if self.dataset is None:
            inputs.as_labels(self.labels, len(self.clouds), num_classes)

    def epoch(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
        """Clouds, labels and any faces. Arrays come in a new order, and a dataset as it is."""
        if self.dataset is not None:
            for x, y in self.dataset.as_numpy_iterator():
                yield (x[0], y, x[1]) if isinstance(x, tuple) else (x, y, None)
            return
        for rows in self._groups(rng.permutation(len(self.clouds))):
            yield (
                np.array(at_rows(self.clouds, rows)),
                self.labels[rows],
                at_rows(self.faces, rows),
            )

    def _groups(self, order: np.ndarray) -> Iterator[np.ndarray]:
        kinds = map(len, at_rows(self.faces, order) or ())
        groups = same_size_groups(at_rows(self.clouds, order), self.batch_size, kinds)
        return (order[rows] for rows in groups)

    def fingerprint(self) -> str:
        """To tell whether a checkpoint is of this data. Of a dataset, this is only the layout."""
        if self.dataset is not None:
            return f"{self.dataset.element_spec}, {self.count}"
        return storage.fingerprint([*self.clouds, self.labels, *(self.faces or ())])

    def content_digests(self) -> dict[str, str]:
        """Of a dataset's clouds and labels, in any order, unless they are new in each pass."""
        if self.dataset is None:
            return {}
        first, second = self._digests_of_one_pass(), self._digests_of_one_pass()
        return {name: digest for name, digest in first.items() if digest == second[name]}

    def _digests_of_one_pass(self) -> dict[str, str]:
        pairs = labels = 0
        for x, y, _ in self.epoch(np.random.default_rng(0)):
            for cloud, label in zip(x, y, strict=True):
                pairs += int(storage.fingerprint([cloud, label]), 16)
                labels += int(storage.fingerprint([label]), 16)
        return {"labelled clouds": f"{pairs:x}", "class counts": f"{labels:x}"}
