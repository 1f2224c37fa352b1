"""Indexing and looping within a batch, in the forms that XLA runs fast."""

from collections.abc import Callable
from typing import Any

from keras import ops, tree

from isorobust.devices import on_accelerator
from isorobust.geometry import Tensor


def by_row(function: Callable[..., Any], *batches: Tensor) -> Any:
    """`function(*batches)`, on a CPU one row at a time, to stay in the cache."""
    if on_accelerator():
        return function(*batches)

    def on_one(parts: tuple[Tensor, ...]) -> Any:
        return tree.map_structure(lambda out: out[0], function(*(part[None] for part in parts)))

    return ops.map(on_one, batches)


def pick(values: Tensor, indices: Tensor) -> Tensor:
    """`values[b, indices[b]]` for each b, copying whole rows of `(B, N, W)` values."""
    _, count, width = ops.shape(values)
    return ops.take(ops.reshape(values, (-1, width)), _flat(indices, count), axis=0)


def scatter(values: Tensor, indices: Tensor, count: Tensor) -> Tensor:
    """The transpose of `pick`: adds each row of `values` into one of `count` rows."""
    batch, *_, width = ops.shape(values)
    rows, segments = ops.reshape(values, (-1, width)), ops.reshape(_flat(indices, count), (-1,))
    return ops.reshape(ops.segment_sum(rows, segments, batch * count), (batch, count, width))


def with_stand_ins(stays: Tensor) -> Tensor:
    """Indices `(B, N)`: each row itself if it stays, and otherwise those that stay, in turn."""
    stays = ops.cast(stays, "int32")
    places = ops.arange(ops.shape(stays)[1], dtype="int32")[None]
    repeats = ops.cumsum(1 - stays, axis=1) % ops.sum(stays, axis=1, keepdims=True)
    stand_ins = ops.take_along_axis(ops.argsort(-stays, axis=1), repeats, axis=1)
    return ops.where(stays > 0, places, stand_ins)


def _flat(indices: Tensor, count: Tensor) -> Tensor:
    starts = count * ops.arange(ops.shape(indices)[0], dtype="int32")
    return indices + ops.reshape(starts, (-1,) + (1,) * (len(indices.shape) - 1))
