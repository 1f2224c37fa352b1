"""Spectra of meshes and clouds as users have them, one at a time or many at once."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from isorobust import settings
from isorobust.geometry.meshes import faces_of_each
from isorobust.spectral.lanczos import lowest_modes
from isorobust.spectral.laplacian import Laplacian
from isorobust.spectral.parallel import on_all_cores
from isorobust.spectral.surface import Surface, checked_vertices

# Vertices times eigenvalues. The solver holds about five times as many numbers.
MAX_ENTRIES = 200_000_000
# Beside the largest of a spectrum, an eigenvalue this small is a zero with its rounding error.
ZERO_MODE = 1e-6


@dataclasses.dataclass(frozen=True, eq=False)
class Eigenbasis:
    """The smoothest functions on a shape.

    The vectors are orthonormal only under the mass: the coefficients of f are
    `vectors.T @ (mass * f)`. Vertices that coincide have equal rows, and unused ones zeros.

    Attributes:
        values: `(K,)`, ascending.
        vectors: `(N, K)`.
        mass: `(N,)`, the area that each vertex stands for.
    """

    values: np.ndarray
    vectors: np.ndarray
    mass: np.ndarray


def eigenvalues(vertices: Any, faces: Any = None, k: int = 30) -> Any:
    """The `k` smallest non-zero eigenvalues of the Laplacian, ascending.

    Args:
        vertices: `(N, 3)`, or `(N, 2)` in the plane. A batch `(B, N, 3)` or a list of shapes is
            solved on all cores, and gives `(B, k)`. A TensorFlow tensor gives a tensor with a
            gradient, also within `tf.function`, but not under XLA.
        faces: Triangles `(F, 3)`, those of each shape, or None for a point cloud.
        k: How many. The zero of each connected part is left out.

    >>> from isorobust.geometry.meshes import sphere
    >>> eigenvalues(*sphere(4), k=4).round(1)
    array([2., 2., 2., 6.])
    """
    if "tensorflow" in sys.modules and _holds_tensors(vertices):
        from isorobust.spectral.differentiable import differentiable_eigenvalues

        return differentiable_eigenvalues(vertices, faces, k)
    found = for_each_shape(lambda operator: solve(operator, k)[0], vertices, faces)
    return np.reshape(found, (-1, k)) if isinstance(found, list) else found


def eigenbasis(vertices: Any, faces: Any = None, k: int = 30, constant: bool = False) -> Any:
    """An `Eigenbasis` of `k` functions, or a list for a batch. See `eigenvalues`.

    With `constant`, the first of the `k` are the constants of the connected parts, largest first.
    """

    def basis(operator: Laplacian) -> Eigenbasis:
        surface, mass = operator.surface, operator.mass
        _check_count(k, surface.size)
        areas = np.bincount(surface.components, mass)
        parts = np.argsort(-areas, kind="stable")[: k if constant else 0]
        values = np.zeros(len(parts))
        vectors = (surface.components[:, None] == parts) / np.sqrt(areas[parts])
        if k > len(parts):
            more = solve(operator, k - len(parts))
            values, vectors = np.r_[values, more[0]], np.c_[vectors, more[1]]
        return Eigenbasis(values, surface.spread @ vectors, surface.gather.T @ mass)

    return for_each_shape(basis, vertices, faces)


def stiffness_and_mass(vertices: Any, faces: Any = None) -> Any:
    """The sparse matrices W and A `(N, N)` of Wφ = λAφ, or a list of such pairs for a batch.

    Vertices that coincide share their entries evenly, and unused ones have none.
    """

    def matrices(operator: Laplacian) -> tuple[sparse.csr_array, sparse.csr_array]:
        gather = operator.surface.gather
        mass = sparse.diags_array(gather.T @ operator.mass, format="csr")
        return (gather.T @ operator.stiffness @ gather).tocsr(), mass

    return for_each_shape(matrices, vertices, faces)


def laplacian_of(vertices: Any, faces: Any) -> Laplacian:
    """For one shape as the user gave it."""
    vertices = checked_vertices(vertices)
    surface = Surface.of(vertices, faces)
    return Laplacian(surface, surface.gather @ vertices)


def solve(operator: Laplacian, k: int) -> tuple[np.ndarray, np.ndarray]:
    """`lowest_modes`, for a `k` that the user gave."""
    _check_count(k, operator.surface.size)
    return lowest_modes(operator, k)


def for_each_shape(function: Callable[[Laplacian], Any], vertices: Any, faces: Any) -> Any:
    """`function` of one shape's Laplacian, or a list of the results for a batch."""
    if not is_batch(vertices):
        return on_all_cores(lambda shape: function(laplacian_of(shape, faces)), [vertices])[0]

    def on_one(index: int, shape: Any, triangles: Any) -> Any:
        try:
            return function(laplacian_of(shape, triangles))
        except ValueError as error:
            raise ValueError(f"Shape {index}: {error}") from error

    return on_all_cores(on_one, range(len(vertices)), vertices, faces_of_each(faces, len(vertices)))


def is_batch(vertices: Any) -> bool:
    """Whether these are several shapes, or none."""
    if isinstance(vertices, list | tuple):
        return not vertices or np.ndim(vertices[0]) == 2
    return np.ndim(vertices) == 3 or getattr(vertices, "dtype", None) is np.dtype(object)


def _holds_tensors(vertices: Any) -> bool:
    first = vertices[0] if isinstance(vertices, list | tuple) and vertices else vertices
    # A Keras variable is no tensor, but converts to one.
    return sys.modules["tensorflow"].is_tensor(first) or hasattr(first, "__tf_tensor__")


def _check_count(k: int, size: int) -> None:
    settings.require(settings.POSITIVE_WHOLE, k=k)
    if k <= size and size * k > MAX_ENTRIES:
        raise ValueError(
            f"{k:,} eigenvalues of {size:,} vertices are past the limit of {MAX_ENTRIES:,} for "
            "their product. Ask for fewer, or simplify the shape."
        )


def checked_spectrum(spectrum: Any) -> np.ndarray:
    """Non-zero eigenvalues `(k,)`, ascending, in float64."""
    values = np.asarray(spectrum)
    if values.ndim != 1 or not len(values) or values.dtype.kind not in "fiu":
        raise ValueError(f"A spectrum must be numbers (k,), not {values.dtype} {values.shape}.")
    if not np.isfinite(values).all():
        raise ValueError("The spectrum holds NaN or infinite values.")
    if values.min() <= ZERO_MODE * values.max():
        raise ValueError(
            f"Eigenvalues must be above 0, and the smallest is {values.min():.3g}. Leave out the "
            "zero mode."
        )
    return np.sort(values.astype(np.float64))
