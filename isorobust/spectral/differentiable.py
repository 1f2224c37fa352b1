"""Eigenvalues as a TensorFlow function of the vertices. Both passes are sparse, and on the host."""

from typing import Any

import numpy as np
import tensorflow as tf

from isorobust.geometry.meshes import faces_of_each
from isorobust.spectral import spectra
from isorobust.spectral.laplacian import Laplacian
from isorobust.spectral.parallel import on_all_cores

# Eigenvalues that agree to this share are one repeated eigenvalue.
REPEATED = 1e-8


def differentiable_eigenvalues(vertices: Any, faces: Any, k: int) -> tf.Tensor:
    """`eigenvalues` for tensors. It has a first derivative only."""
    if isinstance(vertices, list | tuple):
        pairs = zip(vertices, faces_of_each(faces, len(vertices)), strict=True)
        return tf.stack([differentiable_eigenvalues(*pair, k) for pair in pairs])
    vertices = tf.convert_to_tensor(vertices)
    if vertices.shape.rank != 3:
        return differentiable_eigenvalues(vertices[None], faces, k)[0]
    # Faces that are a tensor have their value only when the graph runs.
    late_faces = [faces] if tf.is_tensor(faces) else []

    def forward(shapes: np.ndarray, *given: np.ndarray) -> list[np.ndarray]:
        def modes(operator: Laplacian) -> tuple[np.ndarray, np.ndarray]:
            values, vectors = spectra.solve(operator, k)
            return values, np.pad(vectors, ((0, shapes.shape[1] - len(vectors)), (0, 0)))

        found = spectra.for_each_shape(modes, shapes, given[0] if given else faces)
        return list(map(np.array, zip(*found, strict=True)))

    def backward(*inputs: Any) -> np.ndarray:
        return _backward(*inputs) if late_faces else _backward(*(*inputs, faces))

    @tf.custom_gradient
    def values_of(shapes: tf.Tensor) -> tuple[tf.Tensor, Any]:
        kept = tf.numpy_function(forward, [shapes, *late_faces], [tf.float64] * 2, stateful=False)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            inputs = [shapes, tf.convert_to_tensor(upstream), *kept, *late_faces]
            return tf.ensure_shape(tf.numpy_function(backward, inputs, tf.float64), shapes.shape)

        return tf.ensure_shape(kept[0], (shapes.shape[0], k)), gradient

    dtype = vertices.dtype if vertices.dtype.is_floating else tf.float64
    return tf.cast(values_of(tf.cast(vertices, tf.float64)), dtype)


def _backward(
    shapes: np.ndarray,
    upstream: np.ndarray,
    values: np.ndarray,
    vectors: np.ndarray,
    faces: Any,
) -> np.ndarray:
    def gradient(
        shape: np.ndarray, weights: np.ndarray, values: np.ndarray, vectors: np.ndarray, faces: Any
    ) -> np.ndarray:
        operator = spectra.laplacian_of(shape, faces)
        gather = operator.surface.gather
        # Only the sum over a repeated eigenvalue has a derivative, so its copies share theirs.
        clusters = np.cumsum(np.diff(values, prepend=0) > REPEATED * values) - 1
        weights = (np.bincount(clusters, weights) / np.bincount(clusters))[clusters]
        on_nodes = operator.gradient(values, vectors[: operator.surface.size], weights)
        return gather.T @ on_nodes[:, : shape.shape[1]]

    each = faces_of_each(faces, len(shapes))
    return np.array(on_all_cores(gradient, shapes, upstream, values, vectors, each))
