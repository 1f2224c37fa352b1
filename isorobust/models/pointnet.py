"""PointNet (Qi, Su, Mo and Guibas, CVPR 2017)."""

import keras
import numpy as np
from keras import ops

from isorobust.geometry import Tensor
from isorobust.models.classifier import CloudClassifier
from isorobust.models.layers import OrthogonalityPenalty, PointwiseBlock, dense_head, logits_layer


@keras.saving.register_keras_serializable("isorobust")
class PointNet(CloudClassifier):
    """PointNet with both T-Nets. The arguments are those of `CloudClassifier`.

    >>> PointNet(num_classes=10)(np.zeros((2, 100, 3))).shape
    TensorShape([2, 10])
    """

    def connect(self, clouds: Tensor, num_classes: int) -> Tensor:
        features = PointwiseBlock(64)(_aligned(clouds))
        features = PointwiseBlock(128)(_aligned(features, OrthogonalityPenalty(1e-3)))
        features = dense_head(PointwiseBlock(1024, pool=True)(features), dropout=0.3)
        return logits_layer(num_classes)(features)


def _aligned(features: Tensor, penalty: keras.Regularizer | None = None) -> Tensor:
    """The features times a matrix that a T-Net predicts from them, at first the identity."""
    width = features.shape[-1]
    hidden = PointwiseBlock(128)(PointwiseBlock(64)(features))
    hidden = dense_head(PointwiseBlock(1024, pool=True)(hidden))
    offset = keras.layers.Dense(width * width, kernel_initializer="zeros")(hidden)
    matrix = keras.layers.Reshape((width, width))(offset) + np.eye(width, dtype="float32")
    if penalty:
        matrix = keras.layers.Identity(activity_regularizer=penalty)(matrix)
    return ops.matmul(features, matrix)
