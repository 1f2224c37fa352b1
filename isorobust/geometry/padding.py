"""Rows of zeros that fill clouds up to one size, and that are no points of the shape."""

from typing import Any

import numpy as np

from isorobust.geometry import Tensor


def padding_mask(clouds: Tensor, ops: Any = np) -> Tensor:
    """Marks the rows of a cloud that are padding.

    A row at the origin is padding if the cloud ends with one or has several. A lone one elsewhere
    is a real point, as on a grid, and so are the rows of a cloud that has no others.

    Args:
        clouds: `(..., N, D)`, with xyz first.
        ops: `numpy` for arrays, or `keras.ops` for tensors.

    Returns:
        Booleans `(..., N, 1)`.

    >>> padding_mask(np.array([[1, 2, 3], [0, 0, 0]])).ravel()
    array([False,  True])
    """
    at_origin = ops.all(ops.equal(clouds[..., :3], 0), axis=-1, keepdims=True)
    count = ops.sum(ops.where(at_origin, 1, 0), axis=-2, keepdims=True)
    has_points = ~ops.all(at_origin, axis=-2, keepdims=True)
    return at_origin & has_points & ((count > 1) | at_origin[..., -1:, :])


def centroid(clouds: Tensor, padding: Tensor, ops: Any = np) -> Tensor:
    """The mean `(..., 1, 3)` of the points that `padding`, from `padding_mask`, does not mark."""
    points = clouds[..., :3]
    weights = ops.where(padding, ops.zeros_like(points), ops.ones_like(points))
    return ops.sum(points * weights, -2, keepdims=True) / ops.sum(weights, -2, keepdims=True)
