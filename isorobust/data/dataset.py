"""A set of equally large clouds or of meshes, and what is known about them."""

import dataclasses
import itertools
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from isorobust.data.labels import find_names
from isorobust.geometry.axes import axis_change, change_axes
from isorobust.geometry.normals import has_normals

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
        is_modelnet: Whether this is one of ModelNet's releases.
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
    is_modelnet: bool = False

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

    def axis_change_to(
        self, up_axis: str | None, mirrored: bool | None = None
    ) -> np.ndarray | None:
        """The matrix that takes this data to a model's axes.

        It is a rotation, unless just one of the two sides is a mirror image. A model that shares
        the data's upright axis, and is not said to be mirrored, gets the data as it is.

        Args:
            up_axis: The model's upright axis, if known.
            mirrored: Whether the model was trained on mirror images, such as y-up ModelNet. By
                default, only a y-up model for one of ModelNet's own releases is taken to have been.

        Returns:
            A `(3, 3)` matrix for column vectors. None if nothing changes, or an axis is unknown.

        Raises:
            ValueError: An axis is not x, y or z.

        >>> Dataset(np.ones((1, 8, 3)), up_axis="y").axis_change_to("z") @ [1, 2, 3]
        array([ 1, -3,  2])
        """
        if not up_axis or not self.up_axis:
            return None
        if mirrored is None:
            mirrored = self.is_modelnet and up_axis == "y"
        if up_axis == self.up_axis and (self.mirrored or not mirrored):
            return None
        return axis_change(self.up_axis, up_axis, self.mirrored, mirrored)

    def matched(
        self,
        class_names: Sequence[str] | None,
        up_axis: str | None,
        normals: bool | None = None,
        mirrored: bool | None = None,
    ) -> "Dataset":
        """This data in a model's label order and axes, wherever both sides know theirs.

        Args:
            class_names: The model's, in label order. A name is matched exactly, or else whatever
                its case and word breaks, if that leaves no doubt.
            up_axis: The model's upright axis.
            normals: Whether columns 3 to 5 are normals. By default they are, if of unit length.
            mirrored: Whether the model was trained on mirror images. See `axis_change_to`.

        Returns:
            A new `Dataset`. This one does not change.

        Raises:
            ValueError: The data has a class that the model lacks.

        >>> data = Dataset(np.ones((2, 8, 3)), np.array([0, 1]), ("Night Stand", "bed"))
        >>> data.matched(["bed", "chair", "night_stand"], None).labels
        array([2, 0])
        """
        data = self._in_axes(up_axis, mirrored, normals)
        if class_names is None:
            return data
        labels = self._labels_among(tuple(class_names))
        return dataclasses.replace(data, labels=labels, class_names=tuple(class_names))

    def _in_axes(
        self, up_axis: str | None, mirrored: bool | None, normals: bool | None
    ) -> "Dataset":
        matrix = self.axis_change_to(up_axis, mirrored)
        if matrix is None or not len(self):
            return self
        normals = has_normals(self.clouds, normals)
        changed = (change_axes(cloud, matrix, normals) for cloud in self.clouds)
        mirrors = bool(np.linalg.det(matrix) < 0)
        action = "mirrored" if mirrors else "rotated"
        note = f"The data is {self.up_axis} up and the model {up_axis} up, so it was {action}."
        spheres = self.normalization
        return dataclasses.replace(
            self,
            clouds=list(changed) if isinstance(self.clouds, list) else gather(changed, len(self)),
            up_axis=up_axis,
            mirrored=self.mirrored != mirrors,
            normalization=None if spheres is None else change_axes(spheres, matrix),
            notes=(*self.notes, note),
        )

    def _labels_among(self, class_names: tuple[str, ...]) -> np.ndarray | None:
        if self.labels is None or not self.class_names or self.class_names == class_names:
            return self.labels
        lookup = find_names(self.class_names, class_names)
        are_own_indices = all(name == str(index) for index, name in enumerate(self.class_names))
        if are_own_indices and (lookup < 0).all():
            return self.labels
        if lacking := [self.class_names[i] for i in np.unique(self.labels) if lookup[i] < 0]:
            raise ValueError(
                f"The model has no class named {', '.join(lacking)}. Its classes are "
                f"{', '.join(class_names)}. Rename these, or choose the others with `classes`."
            )
        return lookup[self.labels]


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
    shape, every = (
        (count, *first.shape),
        zip(range(count), itertools.chain([first], iterator), strict=True),
    )
    if count * first.nbytes <= MEMORY_LIMIT:
        array = np.empty(shape, first.dtype)
        for index, cloud in every:
            array[index] = cloud
        return array
    # Written through the file, since a map meets a full disk by ending the process.
    with tempfile.TemporaryFile(buffering=0) as file:
        for _, cloud in every:
            try:
                np.asarray(cloud, first.dtype).tofile(file)
            except OSError as error:
                raise OSError(
                    f"The clouds do not fit in {tempfile.gettempdir()}. Free some space there, or "
                    "set TMPDIR to a larger disk."
                ) from error
        return np.memmap(file, first.dtype, "r+", shape=shape)  # It keeps the file until dropped.
