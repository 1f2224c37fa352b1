"""Distances between clouds `(B, N, 3)`, one for each pair, differentiable on any back end."""

from keras import ops

from isorobust.geometry import Tensor
from isorobust.geometry.batches import pick
from isorobust.geometry.neighbours import closest


def squared_gaps(sources: Tensor, targets: Tensor) -> Tensor:
    """`(B, N)`: from each source point to the nearest target point, squared."""
    nearest = closest(ops.cast(sources, "float32"), ops.cast(targets, "float32"))
    return ops.sum(ops.square(sources - pick(targets, nearest)), axis=2)


def root(squares: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0."""
    is_zero = squares <= 0
    return ops.sqrt(squares + ops.cast(is_zero, squares.dtype)) - ops.cast(is_zero, squares.dtype)
