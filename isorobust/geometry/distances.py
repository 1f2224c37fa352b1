"""Distances between clouds `(B, N, 3)`, one for each pair, differentiable on any back end."""

from keras import ops

from isorobust.geometry import Tensor
from isorobust.geometry.batches import pick
from isorobust.geometry.neighbours import closest


def squared_gaps(sources: Tensor, targets: Tensor, padding: Tensor = None) -> Tensor:
    """`(B, N)`: from each source point to the nearest target point, squared.

    Targets that `padding` `(B, M, 1)` marks are passed over.
    """
    if padding is not None:
        first_real = ops.argmin(ops.cast(padding, "int32"), axis=1)
        targets = ops.where(padding, pick(targets, first_real), targets)
    nearest = closest(ops.cast(sources, "float32"), ops.cast(targets, "float32"))
    return ops.sum(ops.square(sources - pick(targets, nearest)), axis=2)


def root(squares: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0."""
    is_zero = squares <= 0
    return ops.sqrt(squares + ops.cast(is_zero, squares.dtype)) - ops.cast(is_zero, squares.dtype)
