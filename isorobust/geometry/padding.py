"""Rows of zeros that fill clouds up to one size, and that are no points of the shape."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from isorobust.geometry import Tensor


def padding_mask(clouds: Tensor, ops: Any = np, mesh_rows: Tensor = 0) -> Tensor:
    """Marks the rows of a cloud that are padding.

    A row at the origin is padding if the cloud ends with one or has several. A lone one elsewhere
    is a real point, as on a grid, and so are the rows of a cloud that has no others.

    Args:
        clouds: `(..., N, D)`, with xyz first.
        ops: `numpy` for arrays, or `keras.ops` for tensors.
        mesh_rows: `(...)`, from `rows_in_mesh`. So many first rows are never padding.

    Returns:
        Booleans `(..., N, 1)`.

    >>> padding_mask(np.array([[1, 2, 3], [0, 0, 0]])).ravel()
    array([False,  True])
    """
    at_origin = ops.all(ops.equal(clouds[..., :3], 0), axis=-1, keepdims=True)
    count = ops.sum(ops.where(at_origin, 1, 0), axis=-2, keepdims=True)
    has_points = ~ops.all(at_origin, axis=-2, keepdims=True)
    is_padded = has_points & ((count > 1) | at_origin[..., -1:, :])
    rows = ops.arange(ops.shape(clouds)[-2], dtype="int32")[:, None]
    return at_origin & is_padded & (rows >= ops.expand_dims(ops.expand_dims(mesh_rows, -1), -1))


def rows_in_mesh(faces: Sequence[np.ndarray] | None, count: int) -> np.ndarray:
    """For each of `count` shapes, how many rows its faces reach. For clouds, none."""
    if faces is None:
        return np.zeros(count, np.int32)
    return np.array([np.max(triangles, initial=-1) + 1 for triangles in faces], np.int32)


def padding_of_shape(shape: np.ndarray, faces: np.ndarray | None = None) -> np.ndarray:
    """`padding_mask` for one cloud or mesh `(N, D)`. It is quick if no row is at the origin."""
    if shape[shape[:, 0] == 0, :3].any(axis=1).all():
        return np.zeros((len(shape), 1), bool)
    return padding_mask(shape, np, 0 if faces is None else rows_in_mesh([faces], 1)[0])


def real_rows(shapes: Iterable[np.ndarray], faces: Sequence[np.ndarray] | None) -> list[np.ndarray]:
    """For each shape `(N, D)`, booleans `(N,)` that mark the rows which are not padding."""
    pairs = itertools.zip_longest(shapes, () if faces is None else faces)
    return [~padding_of_shape(*pair)[:, 0] for pair in pairs]


def real_rows_at(shapes: Any, faces: Sequence[np.ndarray] | None, index: int) -> np.ndarray:
    """`real_rows` of just one of the shapes."""
    return ~padding_of_shape(shapes[index], faces[index] if faces else None)[:, 0]


def without_padding(cloud: np.ndarray) -> np.ndarray:
    """The real points of one cloud `(N, D)`."""
    padding = padding_of_shape(cloud)
    return cloud[~padding[:, 0]] if padding.any() else cloud


def centroid(clouds: Tensor, padding: Tensor, ops: Any = np) -> Tensor:
    """The mean `(..., 1, 3)` of the points that `padding`, from `padding_mask`, does not mark."""
    points = clouds[..., :3]
    weights = ops.where(padding, ops.zeros_like(points), ops.ones_like(points))
    return ops.sum(points * weights, -2, keepdims=True) / ops.sum(weights, -2, keepdims=True)


def pair_without_padding(
    adversarial: np.ndarray, clean: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Two clouds `(N, D)`, less the rows that pad the clean one and are still at the origin."""
    rows = np.flatnonzero(padding_of_shape(clean)[: len(adversarial)])
    rows = rows[~adversarial[rows, :3].any(axis=1)]
    return np.delete(adversarial, rows, axis=0), np.delete(clean, rows, axis=0)
