"""Layers shared by the point networks."""

import functools
from typing import Any

import keras
from keras import ops

from isorobust.geometry import Tensor
from isorobust.models.pooling import max_of_linear


class GeometryLayer(keras.Layer):
    """A layer that computes in float32 under any Keras precision policy.

    Half precision would pick other neighbours and frames, and overflow in sums over a cloud.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})


class NormalisedLinear(keras.Layer):
    """A kernel and the batch norm behind it, which subclasses fold into one matrix product.

    That works even in training, since a linear layer's batch statistics follow from the mean and
    covariance of its input.

    Args:
        units: Output channels.
        momentum: Of the moving statistics.
        epsilon: Added to the variance.
    """

    def __init__(
        self, units: int, momentum: float = 0.9, epsilon: float = 1e-3, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.momentum = momentum
        self.epsilon = epsilon

    def add_weights(self, width: int) -> None:
        units = (self.units,)
        # Statistics overflow in half precision, so only the folded weights are cast to it.
        add = functools.partial(self.add_weight, autocast=False)
        self.kernel = add((width, *units), "glorot_uniform", name="kernel")
        self.gamma = add(units, "ones", name="gamma")
        self.beta = add(units, "zeros", name="beta")
        self.moving_mean = add(units, "zeros", trainable=False, name="moving_mean")
        self.moving_variance = add(units, "ones", trainable=False, name="moving_variance")

    def input_moments(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean `(1, W)` and covariance `(W, W)` of what the kernel multiplies."""
        raise NotImplementedError

    def folded(self, training: bool, features: Tensor, *indices: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel and bias that give the normalised output."""
        if training and self.trainable:
            centre, covariance = self.input_moments(ops.cast(features, self.dtype), *indices)
            mean = ops.matmul(centre, self.kernel)[0]
            variance = ops.relu(ops.sum(self.kernel * ops.matmul(covariance, self.kernel), axis=0))
            for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
                moving.assign(self.momentum * moving + (1 - self.momentum) * value)
        else:
            mean, variance = self.moving_mean, self.moving_variance
        scale = self.gamma * ops.rsqrt(variance + self.epsilon)
        kernel, bias = self.kernel * scale, self.beta - mean * scale
        return ops.cast(kernel, self.compute_dtype), ops.cast(bias, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        names = ("units", "momentum", "epsilon")
        return super().get_config() | {name: getattr(self, name) for name in names}


@keras.saving.register_keras_serializable("isorobust")
class PointwiseBlock(NormalisedLinear):
    """Dense, batch norm and ReLU on every point, then optionally the maximum over points.

    Args:
        units: Output channels.
        pool: Whether to return `(B, units)`, the maximum over points, or `(B, N, units)`.
    """

    def __init__(self, units: int, pool: bool = False, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.pool = pool

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.add_weights(input_shape[-1])

    def call(self, features: Tensor, training: bool = False) -> Tensor:
        kernel, bias = self.folded(training, features)
        product = max_of_linear if self.pool else ops.matmul
        return ops.relu(product(features, kernel) + bias)

    def input_moments(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        points = as_rows(inputs[0])
        mean = ops.mean(points, axis=0, keepdims=True)
        return mean, mean_outer(points - mean, points - mean)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[: 1 if self.pool else -1], self.units)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"pool": self.pool}


def as_rows(values: Tensor) -> Tensor:
    """`(..., W)` as `(P, W)`."""
    return ops.reshape(values, (-1, values.shape[-1]))


def mean_outer(left: Tensor, right: Tensor) -> Tensor:
    """The mean over rows of the outer products, from `(..., I)` and `(..., J)`."""
    left, right = as_rows(left), as_rows(right)
    return ops.einsum("pi,pj->ij", left, right) / ops.cast(ops.shape(left)[0], left.dtype)


@keras.saving.register_keras_serializable("isorobust")
class OrthogonalityPenalty(keras.Regularizer):
    """`weight` times the sum over a batch of matrices of ‖A·Aᵀ − I‖² (Frobenius).

    Keras divides an activity penalty by the batch size.
    """

    def __init__(self, weight: float = 1e-3) -> None:
        self.weight = weight

    def __call__(self, matrices: Tensor) -> Tensor:
        matrices = ops.cast(matrices, "float32")
        gram = ops.einsum("bij,bkj->bik", matrices, matrices)
        return self.weight * ops.sum(ops.square(gram - ops.eye(gram.shape[-1], dtype=gram.dtype)))

    def get_config(self) -> dict[str, Any]:
        return {"weight": self.weight}


def normalised(features: Tensor, leak: float = 0.0) -> Tensor:
    """Batch norm and a ReLU with this slope below zero."""
    features = keras.layers.BatchNormalization(momentum=0.9)(features)
    return (keras.layers.LeakyReLU(leak) if leak else keras.layers.ReLU())(features)


def dense_blocks(features: Tensor, *widths: int, leak: float = 0.0) -> Tensor:
    """Stock dense, batch norm and ReLU layers: faster than `PointwiseBlock` on wide inputs."""
    for units in widths:
        features = normalised(keras.layers.Dense(units, use_bias=False)(features), leak)
    return features


def logits_layer(num_classes: int) -> keras.Layer:
    """The last layer. It stays in float32, since half precision would round small margins away."""
    return keras.layers.Dense(num_classes, name="logits", dtype="float32")


def dense_head(features: Tensor, dropout: float = 0.0, leak: float = 0.0) -> Tensor:
    """The 512 and 256 wide layers that follow a global pool."""
    for units in (512, 256):
        features = dense_blocks(features, units, leak=leak)
        if dropout:
            features = keras.layers.Dropout(dropout)(features)
    return features
