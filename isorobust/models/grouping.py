"""Layers that sample centres and group the points around them.

Counts are those for clouds of `FULL_SIZE` points or more. Smaller clouds get fewer centres and
neighbours in proportion, which covers the same share of the shape and makes training on small
samples cheap.
"""

from typing import Any

import keras
from keras import ops

from isorobust.geometry import Tensor, neighbours, ordering
from isorobust.geometry.batches import pick
from isorobust.models.layers import GeometryLayer

Shape = tuple[int | None, ...]

FULL_SIZE = 1024
LEAST_NEIGHBOURS = 8


def scaled(count: Tensor, clouds: Tensor, least: int = 1) -> Tensor:
    """`count` for these clouds: in proportion, at least `least`, and at most all the points."""
    points = ops.shape(clouds)[1]
    # Python's own functions keep a known size known, as JAX needs.
    lower, higher = (min, max) if isinstance(points, int) else (ops.minimum, ops.maximum)
    return lower(points, higher(lower(least, count), count * lower(points, FULL_SIZE) // FULL_SIZE))


@keras.saving.register_keras_serializable("isorobust")
class FindBalls(GeometryLayer):
    """The neighbourhoods of a hierarchy: clouds to `[order, *balls]`.

    `order` lists the points farthest first, so each level's centres are the first points of the
    level before, and the first points in a ball are spread over it at any density.

    Args:
        levels: For each, the number of centres, and a (radius, neighbours) pair for each scale.
    """

    def __init__(self, levels: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.levels = levels

    def call(self, clouds: Tensor) -> list[Tensor]:
        order = ordering.farthest_order(clouds, scaled(self.levels[0][0], clouds))
        points, found = pick(clouds, order), [order]
        for centre_count, scales in self.levels:
            centres = points[:, : scaled(centre_count, clouds)]
            for radius, count in scales:
                count = scaled(count, clouds, LEAST_NEIGHBOURS)
                found.append(neighbours.in_ball(centres, points, radius, count))
            points = centres
        return found

    def compute_output_spec(self, clouds: Tensor) -> list[Tensor]:
        shapes = [clouds.shape[:2]]
        shapes += [(clouds.shape[0], None, None) for _, scales in self.levels for _ in scales]
        return [keras.KerasTensor(shape, "int32") for shape in shapes]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"levels": self.levels}


@keras.saving.register_keras_serializable("isorobust")
class Pick(GeometryLayer):
    """The rows of `(B, N, C)` values at indices `(B, ...)`."""

    def call(self, values: Tensor, indices: Tensor) -> Tensor:
        return pick(values, indices)

    def compute_output_shape(self, values_shape: Shape, indices_shape: Shape) -> Shape:
        return (*indices_shape, values_shape[-1])


@keras.saving.register_keras_serializable("isorobust")
class Centres(GeometryLayer):
    """The points `(B, M, 3)` that balls `(B, M, K)` are around."""

    def call(self, points: Tensor, balls: Tensor) -> Tensor:
        return points[:, : ops.shape(balls)[1]]

    def compute_output_shape(self, points_shape: Shape, balls_shape: Shape) -> Shape:
        return (*balls_shape[:2], 3)


@keras.saving.register_keras_serializable("isorobust")
class GroupedDense(keras.Layer):
    """A dense layer on each neighbour's offset from its centre and its features, `(B, M, K, C)`.

    Being linear, it takes one product per point and one per centre, not one per pair.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    def build(self, rows_shape: Shape, balls_shape: Shape) -> None:
        self.kernel = self.add_weight((rows_shape[-1], self.units), "glorot_uniform", name="kernel")

    def call(self, rows: Tensor, balls: Tensor) -> Tensor:
        """`rows` are `(B, N, 3 + features)`."""
        at_centres = ops.matmul(rows[:, : ops.shape(balls)[1], :3], self.kernel[:3])
        return pick(ops.matmul(rows, self.kernel), balls) - at_centres[:, :, None]

    def compute_output_shape(self, rows_shape: Shape, balls_shape: Shape) -> Shape:
        return (*balls_shape, self.units)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units}
