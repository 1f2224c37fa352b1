"""Linear maps of clouds, and how far they are from isometries."""

from keras import ops

from isorobust.geometry import Tensor
from isorobust.geometry.padding import centroid, padding_mask


def transform(
    clouds: Tensor, matrices: Tensor, normals: bool = False, mesh_rows: Tensor = 0
) -> Tensor:
    """Applies a matrix `(B, 3, 3)` to each cloud `(B, N, D)`, about the cloud's centroid.

    Columns after xyz pass through. With `normals`, columns 3 to 5 stay perpendicular to the
    surface and keep their length. Padding stays at the origin, and is left out of the centroid:
    `mesh_rows` is as for `padding_mask`.
    """
    points, rest = clouds[..., :3], clouds[..., 3:]
    padding = padding_mask(points, ops, mesh_rows)
    centre = centroid(points, padding, ops)
    moved = ops.matmul(points - centre, ops.swapaxes(matrices, 1, 2)) + centre
    points = ops.where(padding, points, moved)
    if not normals:
        return points if clouds.shape[-1] == 3 else ops.concatenate([points, rest], axis=-1)
    before = rest[..., :3]
    after = ops.matmul(before, ops.inv(matrices))
    after = ops.where(padding, before, after * _length(before) / _length(after))
    return ops.concatenate([points, after, rest[..., 3:]], axis=-1)


def _length(vectors: Tensor) -> Tensor:
    # The floor keeps a zero normal, and its gradient, finite.
    return ops.sqrt(ops.sum(ops.square(vectors), axis=-1, keepdims=True) + 1e-30)


def sigma(matrices: Tensor) -> Tensor:
    """σ(A), the spectral norm of AᵀA − I: the largest relative change of a squared length.

    >>> import numpy as np
    >>> float(sigma(np.diag([1.0, 0.5, 1.1])))
    0.75
    """
    squares, _ = ops.eigh(ops.matmul(ops.swapaxes(matrices, -1, -2), matrices))
    return ops.maximum(1 - squares[..., 0], squares[..., 2] - 1)  # They come in ascending order.


def sigma_gradient(matrices: Tensor) -> Tensor:
    """∂σ/∂A for `(B, 3, 3)`: ±2·A·v·vᵀ for the most changed direction v, and 0 at an isometry.

    Differentiating the eigensolver instead would divide by zero there, where attacks start.
    """
    squares, vectors = ops.eigh(ops.matmul(ops.swapaxes(matrices, 1, 2), matrices))
    change = squares - 1
    is_largest = ops.one_hot(ops.argmax(ops.abs(change), axis=1), 3, dtype=change.dtype)
    signs = is_largest * ops.sign(change) * ops.cast(ops.abs(change) > 1e-12, change.dtype)
    return 2 * ops.matmul(matrices, from_eigenbasis(signs, vectors))


def from_eigenbasis(values: Tensor, vectors: Tensor) -> Tensor:
    """The symmetric matrices with these eigenvalues `(B, 3)` and eigenvectors (columns)."""
    return ops.matmul(vectors * values[:, None, :], ops.swapaxes(vectors, 1, 2))
