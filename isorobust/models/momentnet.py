"""A PointNet that also sees the surface around each point, and is continuous in the cloud."""

import itertools
from typing import Any

import keras
from keras import ops

from isorobust.geometry import Tensor
from isorobust.geometry.gaussians import gaussian_sums
from isorobust.models.classifier import CloudClassifier
from isorobust.models.grouping import Shape, scaled
from isorobust.models.layers import GeometryLayer, PointwiseBlock, dense_head, logits_layer

WIDTHS = (0.07, 0.18)
PAIRS = list(itertools.combinations_with_replacement(range(3), 2))
LEAST_TRAINING_POINTS = 128


@keras.saving.register_keras_serializable("isorobust")
class MomentNet(CloudClassifier):
    """The backbone of the shipped invariant model, for clouds scaled to the unit sphere.

    It picks no neighbours, so rounding cannot make its output jump on a symmetric shape. The
    arguments are those of `CloudClassifier`.
    """

    def connect(self, clouds: Tensor, num_classes: int) -> Tensor:
        features = PointwiseBlock(128)(PointwiseBlock(96)(LocalMoments()(clouds)))
        pooled = [PointwiseBlock(768, pool=True)(features), ops.mean(features, axis=1)]
        features = dense_head(ops.concatenate(pooled, axis=-1), dropout=0.3)
        return logits_layer(num_classes)(features)


@keras.saving.register_keras_serializable("isorobust")
class LocalMoments(GeometryLayer):
    """Each point with the density, mean and covariance of Gaussian windows around it.

    In training, clouds of under 1,024 points describe only some of their points, drawn at random.
    The windows still hold all, so the features stay nearly those of a whole cloud.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.generator = keras.random.SeedGenerator()

    def call(self, clouds: Tensor, training: bool = False) -> Tensor:
        centres = clouds
        if training:
            count = ops.shape(clouds)[1]
            for _ in range(2):
                count = scaled(count, clouds, LEAST_TRAINING_POINTS)
            centres = keras.random.shuffle(clouds, axis=1, seed=self.generator)[:, :count]
        features = [*ops.unstack(centres, 3, axis=2), ops.sum(ops.square(centres), axis=2)]
        for width in WIDTHS:
            features += _window(centres / width, clouds / width, width)
        # Three times as large, a point's own place is learnt sooner.
        return ops.stack([3 * value for value in features[:4]] + features[4:], axis=2)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], None, 4 + 15 * len(WIDTHS))


def _window(centres: Tensor, points: Tensor, width: float) -> list[Tensor]:
    """15 features `(B, M)`, from coordinates in units of the window's `width`."""
    p, c = ops.unstack(points, 3, axis=2), ops.unstack(centres, 3, axis=2)
    powers = ops.stack([ops.ones_like(p[0]), *p, *(p[i] * p[j] for i, j in PAIRS)], axis=2)
    mass, *sums = ops.unstack(gaussian_sums(centres, points, powers), 10, axis=2)
    mean = [total / mass for total in sums[:3]]
    offset = [mean[i] - c[i] for i in range(3)]
    spread = {(i, j): sums[3 + n] / mass - mean[i] * mean[j] for n, (i, j) in enumerate(PAIRS)}

    def contracted(other: Any) -> Tensor:
        return sum((1 if i == j else 2) * spread[i, j] * other(i, j) for i, j in PAIRS)

    # These stay the same in every frame.
    invariants = [
        ops.log(mass / ops.cast(ops.shape(points)[1], mass.dtype)) / 2,
        sum(spread[i, i] for i in range(3)),
        contracted(lambda i, j: spread[i, j]),
        contracted(lambda i, j: c[i] * c[j]) * 4 * width**2,
        sum(value * value for value in offset),
        sum(offset[i] * c[i] for i in range(3)) * 2 * width,
    ]
    return [*offset, *spread.values(), *invariants]
