"""The conventions for which axis points up, and the maps from one to another."""

from typing import Any

import numpy as np

from isorobust.geometry import Tensor

AXES = ("x", "y", "z")


def axis_change(
    source: str, target: str, source_mirrored: bool = False, target_mirrored: bool = False
) -> np.ndarray:
    """The matrix that takes coordinates with `source` up to coordinates with `target` up.

    Between two right-handed conventions it is a quarter turn, the one that Blender and glTF use
    between y and z. A mirrored convention is z-up data with two coordinates swapped, as in the
    y-up releases of ModelNet.

    >>> axis_change("y", "z") @ [1, 2, 3]
    array([ 1, -3,  2])
    >>> axis_change("y", "z", source_mirrored=True) @ [1, 2, 3]
    array([1, 3, 2])
    """
    return _to_z_up(target, target_mirrored).T @ _to_z_up(source, source_mirrored)


def _to_z_up(up_axis: str, mirrored: bool) -> np.ndarray:
    if up_axis not in AXES:
        raise ValueError(f"The upright axis must be x, y or z, not {up_axis!r}.")
    matrix, index = np.eye(3, dtype=int), AXES.index(up_axis)
    if up_axis == "z":
        matrix[1, 1] = -1 if mirrored else 1
    else:
        matrix[[index, 2]] = matrix[[2, index]]
        matrix[index, 2] = 1 if mirrored else -1
    return matrix


def change_axes(clouds: Tensor, matrix: np.ndarray, normals: bool = False, ops: Any = np) -> Tensor:
    """A copy of clouds `(..., N, D)` under a matrix of `axis_change`, with no rounding.

    Args:
        clouds: With xyz first.
        matrix: It only reorders and negates coordinates.
        normals: Whether columns 3 to 5 change likewise.
        ops: `numpy` for arrays, or `keras.ops` for tensors.
    """
    order, negated = np.arange(clouds.shape[-1]), np.zeros(clouds.shape[-1], bool)
    for start in (0, 3) if normals else (0,):
        order[start : start + 3] = start + np.abs(matrix).argmax(axis=1)
        negated[start : start + 3] = matrix.sum(axis=1) < 0
    reordered = ops.take(clouds, order, axis=-1)
    return ops.where(negated, -reordered, reordered)
