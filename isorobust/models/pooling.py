"""Maxima over points and over neighbours, which is where a point network spends its time."""

import functools

from keras import ops

from isorobust.geometry import Tensor
from isorobust.geometry.batches import by_row, pick, scatter

# An argmax is several times slower than a max, so it only picks a block and a point within it.
BLOCK = 32
# The products of this many points fit a processor's cache.
TILE = 1024


@ops.custom_gradient
def max_of_linear(features: Tensor, kernel: Tensor) -> Tensor:
    """`max(features @ kernel, axis=1)` for `(B, N, K)` features and a `(K, C)` kernel.

    Only each channel's winning point matters to the gradient, so the backward pass never sees a
    `(B, N, C)` tensor. Of tied points, one takes the whole gradient.
    """
    rows = ops.transpose(kernel)
    maxima, winners = _maxima(features, rows)

    def gradient(*args: Tensor, upstream: Tensor = None) -> tuple[Tensor, Tensor]:
        upstream = args[-1] if upstream is None else upstream
        points = ops.shape(features)[1]
        to_features = by_row(
            lambda part, weights: scatter(weights[..., None] * rows, part, points),
            winners,
            upstream,
        )
        to_rows = ops.sum(upstream[..., None] * pick(features, winners), axis=0)
        return to_features, ops.transpose(to_rows)

    return maxima, gradient


def _maxima(features: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's largest product `(B, C)`, and the index of the point that gives it."""
    batch, points, width = ops.shape(features)
    tiles = (points + TILE - 1) // TILE
    size = (points + tiles * BLOCK - 1) // (tiles * BLOCK) * BLOCK
    # Repeating the last point fills the last tile and changes no maximum.
    filler = ops.broadcast_to(features[:, -1:], (batch, tiles * size - points, width))
    tiled = ops.reshape(ops.concatenate([features, filler], axis=1), (-1, size, width))
    found = by_row(lambda part: _tile_maxima(part, rows), tiled)
    maxima, winners = (ops.reshape(part, (batch, tiles, rows.shape[0])) for part in found)
    tile = ops.argmax(maxima, axis=1)
    within = ops.take_along_axis(winners, tile[:, None], axis=1)[:, 0]
    return ops.amax(maxima, axis=1), ops.minimum(tile * size + within, points - 1)


def _tile_maxima(tiles: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """`_maxima`, for a multiple of `BLOCK` points."""
    count, size, width = ops.shape(tiles)
    channels = rows.shape[0]
    products = ops.einsum("ck,pk->cp", rows, ops.reshape(tiles, (-1, width)))
    products = ops.reshape(products, (channels * count, size // BLOCK, BLOCK))
    block_maxima = ops.amax(products, axis=2)
    block = ops.argmax(block_maxima, axis=1)
    within = ops.argmax(pick(products, block[:, None])[:, 0], axis=1)
    found = ops.amax(block_maxima, axis=1), block * BLOCK + within
    return tuple(ops.transpose(ops.reshape(part, (channels, count))) for part in found)


@ops.custom_gradient
def max_of_neighbours(values: Tensor, neighbours: Tensor) -> Tensor:
    """`max(values[b, neighbours[b, i]], axis=0)` for `(B, N, C)` values and `(B, N, K)` indices.

    Unrolled over the K neighbours, XLA fuses it into one loop with no `(B, N, K, C)` tensor. Of
    tied neighbours, one takes the whole gradient.
    """
    slots = ops.unstack(neighbours, axis=2)
    candidates = [pick(values, slot) for slot in slots]
    maxima = functools.reduce(ops.maximum, candidates)

    def gradient(*args: Tensor, upstream: Tensor = None) -> tuple[Tensor, None]:
        upstream = args[-1] if upstream is None else upstream
        batch, points, channels = ops.shape(values)
        winners = slots[0][:, :, None]
        for slot, candidate in zip(slots[1:], candidates[1:], strict=True):
            winners = ops.where(candidate == maxima, slot[:, :, None], winners)
        rows = winners + points * ops.arange(batch, dtype="int32")[:, None, None]
        cells = ops.reshape(rows * channels + ops.arange(channels, dtype="int32"), (-1,))
        sums = ops.segment_sum(ops.reshape(upstream, (-1,)), cells, batch * points * channels)
        return ops.reshape(sums, (batch, points, channels)), None

    return maxima, gradient
