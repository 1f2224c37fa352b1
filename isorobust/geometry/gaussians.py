"""Sums over a cloud with Gaussian weights. Memory grows as N, also for the gradient."""

from keras import ops

from isorobust.geometry import Tensor
from isorobust.geometry.neighbours import in_blocks, squared_distances


@ops.custom_gradient
def gaussian_sums(queries: Tensor, points: Tensor, values: Tensor) -> Tensor:
    """Σⱼ exp(−|qᵢ − pⱼ|² / 2)·vⱼ, `(B, M, W)`, for values `(B, N, W)` on the points."""
    sums = _gaussian_sums(queries, points, values)

    def gradient(*args: Tensor, upstream: Tensor = None) -> tuple[Tensor, Tensor, Tensor]:
        upstream = args[-1] if upstream is None else upstream
        to_queries, _ = _pull(queries, upstream, points, values)
        return to_queries, *_pull(points, values, queries, upstream)

    return sums, gradient


def _gaussian_sums(queries: Tensor, points: Tensor, values: Tensor) -> Tensor:
    def add_up(block: Tensor, rows: Tensor) -> Tensor:
        # The floor keeps weights out of the range where a CPU multiplies slowly.
        exponents = ops.maximum(-squared_distances(block, rows[..., :3]) / 2, -40.0)
        return ops.matmul(ops.exp(exponents), rows[..., 3:])

    sums = in_blocks(add_up, queries, ops.concatenate([points, values], axis=2))
    return ops.reshape(sums, (*ops.shape(queries)[:2], values.shape[2]))


def _pull(these: Tensor, own: Tensor, those: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of Σᵢⱼ weightᵢⱼ·(ownᵢ·otherⱼ) for `these` and `own`: again such sums."""
    moments = [other, *(other * those[:, :, axis, None] for axis in range(3))]
    plain, *along = ops.split(_gaussian_sums(these, those, ops.concatenate(moments, 2)), 4, axis=2)
    towards = ops.stack([ops.sum(own * part, axis=2) for part in along], axis=2)
    return towards - these * ops.sum(own * plain, axis=2, keepdims=True), plain
