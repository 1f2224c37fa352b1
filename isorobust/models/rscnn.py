"""Relation-Shape CNN (Liu, Fan, Xiang and Pan, CVPR 2019), at a single scale."""

import keras
from keras import ops

from isorobust.geometry import Tensor
from isorobust.geometry.batches import pick
from isorobust.models.classifier import LocalClassifier
from isorobust.models.grouping import Centres, FindBalls, Pick, Shape
from isorobust.models.layers import (
    GeometryLayer,
    PointwiseBlock,
    dense_blocks,
    dense_head,
    normalised,
)

LEVELS = ((512, [(0.23, 48)]), (128, [(0.32, 64)]))


@keras.saving.register_keras_serializable("isorobust")
class RSCNN(LocalClassifier):
    """RS-CNN, for clouds scaled to the unit sphere. The arguments are `CloudClassifier`'s."""

    def find(self, clouds: Tensor) -> list[Tensor]:
        return FindBalls(LEVELS)(clouds)

    def describe(self, clouds: Tensor, *found: Tensor) -> Tensor:
        order, small, large = found
        points = Pick()(clouds, order)
        relations = Relations()(points, small)
        features = _convolve(relations, PointwiseBlock(16)(relations[..., 7:]), 64, 128)

        points = Centres()(points, small)
        relations = Relations()(points, large)
        neighbours = ops.concatenate([relations[..., 7:], Pick()(features, large)], axis=-1)
        features = _convolve(relations, neighbours, 128, 512)

        rows = ops.concatenate([Centres()(points, large), features], axis=-1)
        return dense_head(ops.amax(dense_blocks(rows, 1024), axis=1), dropout=0.4)


def _convolve(relations: Tensor, neighbours: Tensor, hidden: int, units: int) -> Tensor:
    """Weights each channel of each neighbour by its relation to the centre, pools, and raises."""
    weights = keras.layers.Dense(neighbours.shape[-1])(PointwiseBlock(hidden)(relations))
    return dense_blocks(ops.amax(normalised(weights * neighbours), axis=2), units)


@keras.saving.register_keras_serializable("isorobust")
class Relations(GeometryLayer):
    """For each centre and neighbour, `(B, M, K, 10)`: distance, centre, neighbour and offset."""

    def call(self, points: Tensor, balls: Tensor) -> Tensor:
        neighbours = pick(points, balls)
        centres = ops.broadcast_to(points[:, : ops.shape(balls)[1], None], ops.shape(neighbours))
        offsets = neighbours - centres
        # The floor keeps the gradient finite where a centre is its own neighbour.
        distances = ops.sqrt(ops.sum(ops.square(offsets), axis=-1, keepdims=True) + 1e-12)
        return ops.concatenate([distances, centres, neighbours, offsets], axis=-1)

    def compute_output_shape(self, points_shape: Shape, balls_shape: Shape) -> Shape:
        return (*balls_shape, 10)
