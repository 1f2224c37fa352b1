"""Dynamic Graph CNN (Wang, Sun, Liu, Sarma, Bronstein and Solomon, ACM TOG 2019)."""

import keras
import numpy as np
from keras import ops

from isorobust.geometry import Tensor, neighbours, ordering
from isorobust.geometry.batches import pick, scatter
from isorobust.models.classifier import LocalClassifier
from isorobust.models.grouping import LEAST_NEIGHBOURS, Pick, Shape, scaled
from isorobust.models.layers import (
    GeometryLayer,
    NormalisedLinear,
    dense_blocks,
    dense_head,
    mean_outer,
)
from isorobust.models.pooling import max_of_neighbours

NEIGHBOURS = 20
LEAK = 0.2


@keras.saving.register_keras_serializable("isorobust")
class DGCNN(LocalClassifier):
    """DGCNN with 20 neighbours. The arguments are those of `CloudClassifier`.

    Only its first graph survives an isometry: the other three are found among learnt features.
    """

    def find(self, clouds: Tensor) -> list[Tensor]:
        order = CanonicalOrder()(clouds)
        return [order, FindNearest()(Pick()(clouds, order))]

    def describe(self, clouds: Tensor, *found: Tensor) -> Tensor:
        order, graph = found
        layers = [EdgeConvolution(64)(Pick()(clouds, order), graph)]
        for units in 64, 128, 256:
            layers.append(EdgeConvolution(units)(layers[-1], FindNearest()(layers[-1])))
        features = dense_blocks(ops.concatenate(layers, axis=-1), 1024, leak=LEAK)
        pooled = ops.concatenate([ops.amax(features, axis=1), ops.mean(features, axis=1)], axis=-1)
        return dense_head(pooled, dropout=0.4, leak=LEAK)


@keras.saving.register_keras_serializable("isorobust")
class CanonicalOrder(GeometryLayer):
    """An order `(B, N)` in which ties between neighbours do not depend on the caller's listing."""

    def call(self, clouds: Tensor) -> Tensor:
        return ordering.canonical_order(clouds)

    def compute_output_spec(self, clouds: Tensor) -> Tensor:
        return keras.KerasTensor(clouds.shape[:2], "int32")


@keras.saving.register_keras_serializable("isorobust")
class FindNearest(GeometryLayer):
    """Each point's nearest points, itself included. A small cloud's fewer ones repeat."""

    def call(self, features: Tensor) -> Tensor:
        count = scaled(NEIGHBOURS, features, LEAST_NEIGHBOURS)
        slots = np.arange(NEIGHBOURS, dtype="int32") * count // NEIGHBOURS
        return ops.take(neighbours.nearest(features, features, count), slots, axis=2)

    def compute_output_spec(self, features: Tensor) -> Tensor:
        return keras.KerasTensor((*features.shape[:2], NEIGHBOURS), "int32")


@keras.saving.register_keras_serializable("isorobust")
class EdgeConvolution(NormalisedLinear):
    """Dense, batch norm and leaky ReLU on each edge's (xⱼ − xᵢ, xᵢ), then the maximum over j.

    With the kernel's halves θ and φ that is max(θ·xⱼ) + (φ − θ)·xᵢ: two products per point, and
    not one per edge.
    """

    def build(self, features_shape: tuple[int, ...], graph_shape: Shape) -> None:
        self.add_weights(2 * features_shape[-1])
        self.degree = graph_shape[-1]

    def call(self, features: Tensor, graph: Tensor, training: bool = False) -> Tensor:
        graph = ops.reshape(graph, (*ops.shape(graph)[:2], self.degree))  # Known, to unroll over.
        kernel, bias = self.folded(training, features, graph)
        theta, phi = ops.split(kernel, 2)
        largest = max_of_neighbours(ops.matmul(features, theta), graph)
        return ops.leaky_relu(largest + ops.matmul(features, phi - theta) + bias, LEAK)

    def input_moments(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        features, graph = inputs
        mean = ops.mean(features, axis=(0, 1))[None]
        own = features - mean
        ones = ops.ones_like(graph, own.dtype)[..., None]
        # How often each point is a neighbour, as a share of the average.
        weighted = own * scatter(ones, graph, ops.shape(own)[1]) / graph.shape[2]
        offset = ops.mean(weighted, axis=(0, 1))[None]
        between, among_own = _edge_products(own, graph), mean_outer(own, own)
        mixed = between - among_own
        among_offsets = mean_outer(weighted, own) - ops.transpose(between) - mixed
        top = ops.concatenate([among_offsets - mean_outer(offset, offset), mixed], axis=1)
        bottom = ops.concatenate([ops.transpose(mixed), among_own], axis=1)
        return ops.concatenate([offset, mean], axis=1), ops.concatenate([top, bottom])

    def compute_output_shape(self, features_shape: Shape, graph_shape: Shape) -> Shape:
        return (*features_shape[:2], self.units)


def _edge_products(features: Tensor, graph: Tensor) -> Tensor:
    """The mean over edges of xⱼ·xᵢᵀ."""
    around = sum(pick(features, slot) for slot in ops.unstack(graph, axis=2))
    return mean_outer(around, features) / graph.shape[2]
