"""A mesh classifier of Chebyshev convolutions (Defferrard, Bresson and Vandergheynst, 2016)."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras
from keras import layers, ops

from isorobust.geometry import Tensor
from isorobust.geometry.batches import pick, scatter
from isorobust.models.classifier import CloudClassifier
from isorobust.models.layers import GeometryLayer, logits_layer


@keras.saving.register_keras_serializable("isorobust")
class ChebNet(CloudClassifier):
    """From `[vertices (B, N, 3), faces (B, F, 3)]` to logits, for any meshes.

    Its first layer filters the coordinates with six polynomials of the graph Laplacian, and keeps
    the products of those vectors. So no rotation, shift or scaling changes its output. Vertices
    that no face uses, such as padding, do not count. The arguments are those of `CloudClassifier`.

    >>> from isorobust.geometry.meshes import sphere
    >>> ChebNet(num_classes=5)([part[None] for part in sphere(1)]).shape
    TensorShape([1, 5])
    """

    @staticmethod
    def define_inputs() -> Any:
        return [
            keras.Input((None, 3), name="vertices"),
            keras.Input((None, 3), dtype="int32", name="faces"),
        ]

    def connect(self, clouds: Tensor, num_classes: int) -> Tensor:
        vertices, faces = clouds
        features = ShapeProducts(terms=6)([vertices, faces])
        features = layers.Dense(32, "relu")(layers.BatchNormalization(momentum=0.9)(features))
        for units in 32, 64:
            features = layers.Dense(units, use_bias=False)(Chebyshev(terms=3)([features, faces]))
            features = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(features))
        features = MeshPooling()([layers.Dense(128, "relu")(features), faces])
        features = layers.Dropout(0.2)(layers.BatchNormalization(momentum=0.9)(features))
        return logits_layer(num_classes)(features)


@keras.saving.register_keras_serializable("isorobust")
class Chebyshev(GeometryLayer):
    """T₀(L)·x to Tₖ₋₁(L)·x side by side, for `[x, faces]`. L takes the mean over neighbours."""

    def __init__(self, terms: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.terms = terms

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return ops.concatenate(self.polynomials(*inputs), axis=2)

    def polynomials(self, values: Tensor, faces: Tensor) -> list[Tensor]:
        count = ops.shape(values)[1]
        share = 1 / ops.maximum(2 * _degrees(faces, count), 1.0)

        def neighbour_mean(values: Tensor) -> Tensor:
            sums = sum(pick(values, corner) for corner in ops.unstack(faces, 3, axis=2))
            around = sum(scatter(sums, corner, count) for corner in ops.unstack(faces, 3, axis=2))
            return share * around - values / 2

        found = [values, neighbour_mean(values)]
        while len(found) < self.terms:
            found.append(2 * neighbour_mean(found[-1]) - found[-2])
        return found

    def compute_output_shape(self, shapes: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        return (*shapes[0][:2], self.terms * shapes[0][2])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"terms": self.terms}


@keras.saving.register_keras_serializable("isorobust")
class ShapeProducts(Chebyshev):
    """The inner products of a vertex's position and of the steps between its filtered ones."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        vertices, faces = inputs
        shares = _shares(faces, ops.shape(vertices)[1])
        centred = (vertices - ops.sum(shares * vertices, 1, keepdims=True)) * ops.sign(shares)
        spread = ops.sum(shares * ops.square(centred), axis=(1, 2), keepdims=True)
        found = self.polynomials(centred * ops.rsqrt(ops.maximum(spread, 1e-30)), faces)
        vectors = [found[0], *(b - a for a, b in itertools.pairwise(found))]
        pairs = [(a, b) for index, a in enumerate(vectors) for b in vectors[index:]]
        products = ops.stack([ops.sum(a * b, axis=2) for a, b in pairs], axis=2)
        # Fine meshes have small steps, so the scale is about logarithmic.
        return ops.arcsinh(100 * products)

    def compute_output_shape(self, shapes: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        return (*shapes[0][:2], self.terms * (self.terms + 1) // 2)


@keras.saving.register_keras_serializable("isorobust")
class MeshPooling(GeometryLayer):
    """The mean over the vertices that faces use."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        features, faces = inputs
        return ops.sum(_shares(faces, ops.shape(features)[1]) * features, axis=1)

    def compute_output_shape(self, shapes: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        return shapes[0][0], shapes[0][2]


def _degrees(faces: Tensor, count: Tensor) -> Tensor:
    """`(B, N, 1)`: the faces at each vertex."""
    return scatter(ops.ones_like(faces[..., None], "float32"), faces, count)


def _shares(faces: Tensor, count: Tensor) -> Tensor:
    used = ops.sign(_degrees(faces, count))
    return used / ops.sum(used, axis=1, keepdims=True)
