"""Which points of a cloud are near which. Memory grows as N, not N²."""

from collections.abc import Callable

import numpy as np
from keras import ops

from isorobust.geometry import Tensor
from isorobust.geometry.batches import by_row, pick

QUERIES_PER_BLOCK = 256
RUN = 32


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

    return in_blocks(select, queries, points)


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

    return in_blocks(select, centres, points)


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


def in_blocks(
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
