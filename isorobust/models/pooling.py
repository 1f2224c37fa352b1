"""The maximum over points of a linear layer, which is where a point network spends its time."""

from collections.abc import Callable
from typing import Any

from keras import ops, tree

from isorobust.devices import on_accelerator

Tensor = Any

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
        to_features = _by_row(
            lambda part, weights: _scatter(weights[..., None] * rows, part, points),
            winners,
            upstream,
        )
        to_rows = ops.sum(upstream[..., None] * _pick(features, winners), axis=0)
        return to_features, ops.transpose(to_rows)

    return maxima, gradient


def _by_row(function: Callable[..., Any], *batches: Tensor) -> Any:
    """`function(*batches)`, on a CPU one row at a time, to stay in the cache."""
    if on_accelerator():
        return function(*batches)

    def on_one(parts: tuple[Tensor, ...]) -> Any:
        return tree.map_structure(lambda out: out[0], function(*(part[None] for part in parts)))

    return ops.map(on_one, batches)


def _maxima(features: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's largest product `(B, C)`, and the index of the point that gives it."""
    batch, points, width = ops.shape(features)
    tiles = (points + TILE - 1) // TILE
    size = (points + tiles * BLOCK - 1) // (tiles * BLOCK) * BLOCK
    # Repeating the last point fills the last tile and changes no maximum.
    filler = ops.broadcast_to(features[:, -1:], (batch, tiles * size - points, width))
    tiled = ops.reshape(ops.concatenate([features, filler], axis=1), (-1, size, width))
    found = _by_row(lambda part: _tile_maxima(part, rows), tiled)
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
    within = ops.argmax(_pick(products, block[:, None])[:, 0], axis=1)
    found = ops.amax(block_maxima, axis=1), block * BLOCK + within
    return tuple(ops.transpose(ops.reshape(part, (channels, count))) for part in found)


def _pick(values: Tensor, indices: Tensor) -> Tensor:
    """`values[b, indices[b]]` for each b, copying whole rows."""
    _, count, width = ops.shape(values)
    return ops.take(ops.reshape(values, (-1, width)), _flat(indices, count), axis=0)


def _scatter(values: Tensor, indices: Tensor, count: Tensor) -> Tensor:
    """The transpose of `_pick`: adds each row of `values` into one of `count` rows."""
    batch, _, width = ops.shape(values)
    rows, segments = ops.reshape(values, (-1, width)), ops.reshape(_flat(indices, count), (-1,))
    return ops.reshape(ops.segment_sum(rows, segments, batch * count), (batch, count, width))


def _flat(indices: Tensor, count: Tensor) -> Tensor:
    return indices + count * ops.arange(ops.shape(indices)[0], dtype="int32")[:, None]
