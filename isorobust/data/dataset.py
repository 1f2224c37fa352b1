"""A set of equally large clouds or of meshes, and what is known about them."""

import dataclasses
import itertools
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from isorobust.geometry.sampling import swap_axes

# Clouds beyond this many bytes live in a temporary file, and are read as they are needed.
MEMORY_LIMIT = 2**29


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Clouds with their labels.

    Attributes:
        clouds: `(B, N, D)`. A large set is a memory map of a temporary file.
        labels: `(B,)` class indices, or None.
        class_names: The name of each index, if known.
        up_axis: `"x"`, `"y"` or `"z"`, if known.
        names: Where each cloud came from, if known.
        notes: What was done to the data or passed over, in sentences for the user.
        faces: The triangles of each, if these are meshes. `clouds` may then be a list.
        mirrored: Whether the shapes are mirror images, as in ModelNet's y-up releases.
        normalization: `(B, 4)`, the centre and radius that each cloud had before it was brought to
            the unit sphere. None if the clouds are as they were stored.
    """

    clouds: Any
    labels: np.ndarray | None = None
    class_names: tuple[str, ...] | None = None
    up_axis: str | None = None
    names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    faces: Any = None
    mirrored: bool = False
    normalization: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.clouds)

    def as_tf_dataset(self, batch_size: int = 32, shuffle: bool = False, seed: int = 0) -> Any:
        """A `tf.data.Dataset` of `(clouds, labels)`, or clouds alone, read a batch at a time."""
        import tensorflow as tf

        if self.faces is not None:
            raise ValueError("Meshes differ in size, so pass `clouds` and `faces` themselves.")

        def read(rows: tf.Tensor) -> Any:
            clouds = tf.numpy_function(self.clouds.__getitem__, [rows], self.clouds.dtype)
            clouds.set_shape((None, *self.clouds.shape[1:]))
            return clouds if self.labels is None else (clouds, tf.gather(self.labels, rows))

        rows = tf.data.Dataset.range(len(self))
        rows = rows.shuffle(len(self), seed) if shuffle else rows
        return rows.batch(batch_size).map(read).prefetch(2)

    def matched(
        self, class_names: Sequence[str] | None, up_axis: str | None, normals: bool = False
    ) -> "Dataset":
        """This data in a model's label order and upright axis, wherever both sides know theirs."""
        data = self
        if up_axis and self.up_axis and up_axis != self.up_axis:
            swapped = (swap_axes(cloud, self.up_axis, up_axis, normals) for cloud in self.clouds)
            note = (
                f"The data is {self.up_axis} up and the model {up_axis} up, so these were swapped."
            )
            clouds = list(swapped) if isinstance(self.clouds, list) else gather(swapped, len(self))
            data = dataclasses.replace(
                data, clouds=clouds, up_axis=up_axis, notes=(*self.notes, note)
            )
        if class_names is None:
            return data
        if self.class_names and self.labels is not None:
            places = {_plain(name): place for place, name in enumerate(class_names)}
            lookup = np.array([places.get(_plain(name), -1) for name in self.class_names])
            if lacking := [self.class_names[i] for i in np.unique(self.labels) if lookup[i] < 0]:
                raise ValueError(
                    f"The model has no class named {', '.join(lacking)}. Its classes are "
                    f"{', '.join(class_names)}. Rename these, or choose the others with `classes`."
                )
            data = dataclasses.replace(data, labels=lookup[self.labels])
        return dataclasses.replace(data, class_names=tuple(class_names))


def _plain(name: str) -> str:
    """A class name without its case and word breaks: "Night Stand" is "night_stand"."""
    return re.sub(r"[\s_-]", "", name.casefold())


def same_size_groups(
    clouds: Iterable[np.ndarray], limit: int, kinds: Iterable[Any] = ()
) -> Iterator[np.ndarray]:
    """Indices of clouds of one size and, if given, one kind, at most `limit` at a time."""
    by_size = defaultdict(list)
    for index, key in enumerate(itertools.zip_longest(map(len, clouds), kinds)):
        by_size[key].append(index)
    for indices in by_size.values():
        yield from np.split(np.array(indices), range(limit, len(indices), limit))


def at_rows(values: Any, rows: Any) -> Any:
    """A list of these rows, as views. None stays None."""
    return None if values is None else [values[row] for row in rows]


def gather(clouds: Iterable[np.ndarray], count: int) -> np.ndarray:
    """`count` clouds of one shape as an array, which is on disk if it is large."""
    iterator = iter(clouds)
    first = next(iterator)
    shape = (count, *first.shape)
    if count * first.nbytes <= MEMORY_LIMIT:
        array = np.empty(shape, first.dtype)
    else:
        with tempfile.TemporaryFile() as file:  # The map keeps the file until it is dropped.
            array = np.memmap(file, first.dtype, "w+", shape=shape)
    array[0] = first
    for index, cloud in zip(range(1, count), iterator, strict=True):
        array[index] = cloud
    return array
