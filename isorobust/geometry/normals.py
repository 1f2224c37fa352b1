"""Tells surface normals from the other columns that follow xyz, such as colour."""

from collections.abc import Sequence

import numpy as np

# Wide enough for normals that were stored with two decimals or in eight bits.
LENGTH_TOLERANCE = 0.02
# Scanners leave a few normals unnormalised, where their estimate failed.
LEAST_UNIT_SHARE = 0.95
INSPECTED_CLOUDS, INSPECTED_POINTS = 32, 256


def are_unit_vectors(vectors: np.ndarray) -> bool:
    """Whether nearly all of these vectors `(N, 3)` have length 1, apart from missing ones."""
    lengths = np.linalg.norm(np.asarray(vectors, float), axis=-1)
    lengths = lengths[lengths > 0]
    is_unit = np.abs(lengths - 1) <= LENGTH_TOLERANCE
    return bool(len(lengths) and is_unit.mean() >= LEAST_UNIT_SHARE)


def has_normals(clouds: Sequence[np.ndarray] | np.ndarray, normals: bool | None = None) -> bool:
    """Whether columns 3 to 5 of the clouds are normals, which must rotate with the points.

    Args:
        clouds: `(B, N, D)`, or a list of `(N, D)`.
        normals: What the user has said. With None, the columns are normals if of unit length.

    Raises:
        ValueError: `normals` is true and there are no such columns, or it is None and the columns
            leave a doubt.

    >>> has_normals(np.array([[[5, 6, 7, 0, 0.6, 0.8]]]))
    True
    """
    columns = clouds[0].shape[-1]
    if normals and columns < 6:
        raise ValueError(f"normals=True needs 6 columns, but clouds have {columns}.")
    if normals is not None or columns < 6:
        return bool(normals)
    some = clouds[:: -(-len(clouds) // INSPECTED_CLOUDS)]
    rows = np.concatenate([cloud[:: -(-len(cloud) // INSPECTED_POINTS)] for cloud in some])
    for first in range(3, columns - 2):
        if not are_unit_vectors(vectors := rows[:, first : first + 3]):
            continue
        may_be_one_hot = np.isin(vectors, (0, 1)).all()
        if first == 3 and may_be_one_hot:
            raise ValueError(
                "Columns 3 to 5 may be normals, or one-hot features. Say which: normals=True "
                "(--normals) rotates them, and normals=False (--nonormals) leaves them."
            )
        if first == 3:
            return True
        if not may_be_one_hot:
            raise ValueError(
                f"Columns {first} to {first + 2} look like normals, but only columns 3 to 5 rotate "
                "with the points. Move them there, and back with Estimator(model, preprocess=...). "
                "If they are no normals, say normals=False (--nonormals)."
            )
    return False
