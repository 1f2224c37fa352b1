"""Which points of a cloud are near which. Memory grows as N, not N²."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from isorobust.geometry.batches import by_row, pick

Tensor = Any

QUERIES_PER_BLOCK = 256
RUN = 32
# Files round their coordinates, which makes distances tie, and a rotation's rounding would then
# decide. So sampling favours outer points by up to this share of a squared distance.
OUTWARD_BIAS = 0.01


def squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    """`(B, M, N)`, from `(B, M, 3)` and `(B, N, 3)`. No matrix product: a GPU's is too coarse."""
    rows, columns = ops.unstack(queries, axis=2), ops.unstack(points, axis=2)
    return sum(ops.square(a[:, :, None] - b[:, None]) for a, b in zip(rows, columns, strict=True))


def nearest(queries: Tensor, points: Tensor, count: Tensor) -> Tensor:
    """Indices `(B, M, count)` of each query's nearest points, nearest first, in any dimension."""

    def select(block: Tensor, cloud: Tensor) -> Tensor:
        if cloud.shape[-1] <= 3:
            nearness = -squared_distances(block, cloud)
        else:
            halves = ops.sum(ops.square(cloud), axis=2)[:, None] / 2
            nearness = ops.einsum("bmw,bnw->bmn", block, cloud) - halves
        batch, rows, columns = ops.shape(nearness)
        # With more than two axes, XLA sorts whole rows.
        _, indices = ops.top_k(ops.reshape(nearness, (-1, columns)), count)
        return ops.reshape(indices, (batch, rows, count))

    return _in_blocks(select, queries, points)


def closest(queries: Tensor, points: Tensor) -> Tensor:
    """The index `(B, M)` of each query's nearest point in space."""
    return nearest(queries, points, 1)[:, :, 0]


def in_ball(centres: Tensor, points: Tensor, radius: float, count: Tensor) -> Tensor:
    """Indices `(B, M, count)` of the first points within `radius` of each centre.

    Where there are fewer, the last of them repeats. An empty ball gets point 0.
    """

    def select(block: Tensor, cloud: Tensor) -> Tensor:
        filler = -ops.shape(cloud)[1] % RUN
        cloud = ops.pad(cloud, ((0, 0), (0, filler), (0, 0)), constant_values=np.inf)
        inside = ops.cast(squared_distances(block, cloud) <= radius**2, "float32")
        return _first_true(inside, count)

    return _in_blocks(select, centres, points)


def _first_true(mask: Tensor, count: Tensor) -> Tensor:
    """Counts its way to each index, first by runs and then within one: far faster than a sort."""
    batch, rows, _ = ops.shape(mask)
    within = ops.matmul(ops.reshape(mask, (-1, RUN)), np.triu(np.ones((RUN, RUN), "float32")))
    within = ops.reshape(within, (batch * rows, -1, RUN))
    through = ops.cumsum(within[:, :, -1], axis=1)
    wanted = ops.minimum(ops.cast(ops.arange(1, count + 1), "float32"), through[:, -1:])
    run = ops.sum(ops.cast(through[:, None] < wanted[:, :, None], "int32"), axis=2)
    remaining = wanted[:, :, None] - pick(through[:, :, None] - within[:, :, -1:], run)
    offset = ops.sum(ops.cast(pick(within, run) < remaining, "int32"), axis=2)
    return ops.reshape(run * RUN + offset, (batch, rows, count))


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

    sums = _in_blocks(add_up, queries, ops.concatenate([points, values], axis=2))
    return ops.reshape(sums, (*ops.shape(queries)[:2], values.shape[2]))


def _pull(these: Tensor, own: Tensor, those: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of Σᵢⱼ weightᵢⱼ·(ownᵢ·otherⱼ) for `these` and `own`: again such sums."""
    moments = [other, *(other * those[:, :, axis, None] for axis in range(3))]
    plain, *along = ops.split(_gaussian_sums(these, those, ops.concatenate(moments, 2)), 4, axis=2)
    towards = ops.stack([ops.sum(own * part, axis=2) for part in along], axis=2)
    return towards - these * ops.sum(own * plain, axis=2, keepdims=True), plain


def canonical_order(clouds: Tensor) -> Tensor:
    """An order `(B, N)` that lists a cloud's points in one way, however they came."""
    clouds = ops.stop_gradient(clouds)
    order = ops.argsort(clouds[:, :, 2], axis=1)
    for axis in 1, 0:
        keys = ops.take_along_axis(clouds[:, :, axis], order, axis=1)
        order = ops.take_along_axis(order, ops.argsort(keys, axis=1), axis=1)
    # Shuffled by the golden ratio, since a search for the nearest is slowest on sorted points.
    shuffle = ops.cast(ops.arange(ops.shape(clouds)[1]), "float32") * 0.618034 % 1
    return ops.take(order, ops.argsort(shuffle), axis=1)


def farthest_order(clouds: Tensor, count: Tensor) -> Tensor:
    """An order `(B, N)` that begins with `count` farthest-point samples, so any start is even.

    Sampling begins farthest from the centroid. The other points follow by their distance from the
    samples. Neither an isometry nor the listing of the points changes which they are.
    """
    listing = canonical_order(clouds)
    points = pick(ops.stop_gradient(clouds), listing)
    from_centroid = squared_distances(ops.mean(points, axis=1, keepdims=True), points)[:, 0]
    outermost = ops.amax(from_centroid, axis=1, keepdims=True)
    bias = 1 + OUTWARD_BIAS * from_centroid / ops.maximum(outermost, 1e-30)
    planes = ops.transpose(points, (2, 0, 1))
    flat = ops.reshape(planes, (3, -1))
    indices = ops.reshape(ops.arange(ops.shape(flat)[1], dtype="int32"), ops.shape(bias))

    def sample(_: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        gaps, when_chosen = state
        chosen = indices[:, :1] + ops.argmax(gaps, axis=1, keepdims=True)
        x, y, z = ops.unstack(ops.square(planes - ops.take(flat, chosen, axis=1)), 3)
        when_chosen += ops.where(indices == chosen, gaps, 0.0)
        return ops.minimum(gaps, (x + y + z) * bias), when_chosen

    # Gaps only shrink, so each sample's gap when it was chosen gives its rank.
    start = 5 * outermost + from_centroid, ops.zeros_like(bias)
    gaps, when_chosen = ops.fori_loop(0, count, sample, start)
    return ops.take_along_axis(listing, ops.argsort(-gaps - when_chosen, axis=1), axis=1)


def _in_blocks(
    select: Callable[[Tensor, Tensor], Tensor], queries: Tensor, points: Tensor
) -> Tensor:
    """`select(queries, points)`, for a few queries at a time."""

    def search(queries: Tensor, points: Tensor) -> Tensor:
        batch, total, width = ops.shape(queries)
        # An even number: XLA would dissolve a loop of one, and then no longer see the top-k in it.
        blocks = 2 * ((total - 1) // (2 * QUERIES_PER_BLOCK) + 1)
        size = (total + blocks - 1) // blocks
        filled = ops.pad(queries, ((0, 0), (0, blocks * size - total), (0, 0)))
        parts = ops.swapaxes(ops.reshape(filled, (batch, blocks, size, width)), 0, 1)
        found = ops.swapaxes(ops.map(lambda part: select(part, points), parts), 0, 1)
        return ops.reshape(found, (batch, blocks * size, -1))[:, :total]

    return by_row(search, ops.stop_gradient(queries), ops.stop_gradient(points))
