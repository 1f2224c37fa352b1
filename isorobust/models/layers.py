"""Layers shared by the point networks."""

from typing import Any

import keras
from keras import ops

from isorobust.models.pooling import max_of_linear

Tensor = Any


@keras.saving.register_keras_serializable("isorobust")
class PointwiseBlock(keras.Layer):
    """Dense, batch norm and ReLU on every point, then optionally the maximum over points.

    It computes what the stock layers would, in one matrix product. Batch norm is folded into the
    kernel even in training, since a linear layer's batch statistics follow from the mean and
    covariance of its narrower input.

    Args:
        units: Output channels.
        pool: Whether to return `(B, units)`, the maximum over points, or `(B, N, units)`.
        momentum: Of the moving statistics.
        epsilon: Added to the variance.
    """

    def __init__(
        self,
        units: int,
        pool: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-3,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.pool = pool
        self.momentum = momentum
        self.epsilon = epsilon

    def build(self, input_shape: tuple[int, ...]) -> None:
        units = (self.units,)
        self.kernel = self.add_weight((input_shape[-1], *units), "glorot_uniform", name="kernel")
        self.gamma = self.add_weight(units, "ones", name="gamma")
        self.beta = self.add_weight(units, "zeros", name="beta")
        self.moving_mean = self.add_weight(units, "zeros", trainable=False, name="moving_mean")
        self.moving_variance = self.add_weight(
            units, "ones", trainable=False, name="moving_variance"
        )

    def call(self, features: Tensor, training: bool = False) -> Tensor:
        if training and self.trainable:
            mean, variance = self._batch_statistics(features)
            for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
                moving.assign(self.momentum * moving + (1 - self.momentum) * value)
        else:
            mean, variance = self.moving_mean, self.moving_variance
        scale = self.gamma * ops.rsqrt(variance + self.epsilon)
        product = max_of_linear if self.pool else ops.matmul
        return ops.relu(product(features, self.kernel * scale) + (self.beta - mean * scale))

    def _batch_statistics(self, features: Tensor) -> tuple[Tensor, Tensor]:
        points = ops.reshape(features, (-1, features.shape[-1]))
        mean = ops.mean(points, axis=0, keepdims=True)
        centred = points - mean
        count = ops.cast(ops.shape(points)[0], points.dtype)
        covariance = ops.einsum("pi,pj->ij", centred, centred) / count
        variance = ops.sum(self.kernel * ops.matmul(covariance, self.kernel), axis=0)
        return ops.matmul(mean, self.kernel)[0], ops.relu(variance)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[: 1 if self.pool else 2], self.units)

    def get_config(self) -> dict[str, Any]:
        names = ("units", "pool", "momentum", "epsilon")
        return super().get_config() | {name: getattr(self, name) for name in names}


@keras.saving.register_keras_serializable("isorobust")
class OrthogonalityPenalty(keras.Regularizer):
    """`weight` times the sum over a batch of matrices of ‖A·Aᵀ − I‖² (Frobenius).

    Keras divides an activity penalty by the batch size.
    """

    def __init__(self, weight: float = 1e-3) -> None:
        self.weight = weight

    def __call__(self, matrices: Tensor) -> Tensor:
        gram = ops.einsum("bij,bkj->bik", matrices, matrices)
        return self.weight * ops.sum(ops.square(gram - ops.eye(gram.shape[-1], dtype=gram.dtype)))

    def get_config(self) -> dict[str, Any]:
        return {"weight": self.weight}


def dense_head(features: Tensor, dropout: float = 0.0) -> Tensor:
    """The 512 and 256 wide layers that follow a global pool."""
    for units in (512, 256):
        features = keras.layers.Dense(units, use_bias=False)(features)
        features = keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(features))
        if dropout:
            features = keras.layers.Dropout(dropout)(features)
    return features
