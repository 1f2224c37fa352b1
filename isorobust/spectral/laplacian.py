"""Linear finite elements on a surface: stiffness, mass, and how eigenvalues move with them."""

import functools

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu

from isorobust.spectral.surface import Surface

# Squared edge lengths grow by this share of their triangle's sum, so that no triangle is flat.
PADDING = 1e-11


class Laplacian:
    """The cotangent Laplacian of a surface whose nodes are at `points`, with Neumann borders.

    Attributes:
        mass: `(nodes,)`, a third of the area around each.
        areas: `(F,)`, of the triangles.
    """

    def __init__(self, surface: Surface, points: np.ndarray) -> None:
        self.surface = surface
        self.points = points
        self._sides = surface.differences @ points
        squares = np.einsum("ei,ei->e", self._sides, self._sides)[surface.facing]
        squares += PADDING * squares.sum(axis=1, keepdims=True)
        # The law of cosines and Heron's formula, which need no angle.
        opposed = squares.sum(axis=1, keepdims=True) - 2 * squares
        self.areas = np.sqrt(np.einsum("fc,fc->f", squares, opposed)) / 4
        self._half_cotangents = opposed / (8 * self.areas[:, None])
        self.mass = surface.corner_sums.T @ (surface.weights * self.areas / 3)

    @functools.cached_property
    def stiffness(self) -> sparse.csc_array:
        """`(nodes, nodes)`, symmetric and positive semidefinite."""
        differences = self.surface.differences
        values = differences.data * np.repeat(self._edge_weights(), 2)
        weighted = sparse.csr_array((values, differences.indices, differences.indptr))
        return differences.T @ weighted

    def curvature(self) -> np.ndarray:
        """|A⁻¹·W·X|, `(nodes,)`: twice the unsigned mean curvature."""
        pulls = self.surface.differences.T @ (self._edge_weights()[:, None] * self._sides)
        return np.sqrt(np.einsum("ni,ni->n", pulls, pulls)) / self.mass

    def _edge_weights(self) -> np.ndarray:
        shares = self._half_cotangents * self.surface.weights[:, None]
        return np.bincount(self.surface.facing.ravel(), shares.ravel())

    def factor(self, shift: float) -> SuperLU:
        """Solves with stiffness + `shift`·mass, for a shift above 0."""
        matrix = self.stiffness + sparse.diags_array(shift * self.mass, format="csc")
        return splu(matrix, "MMD_AT_PLUS_A", 0.0, 1, 1, options={"SymmetricMode": True})

    def jacobian(self, values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """∂λ/∂points, `(nodes, 3, K)`, for eigenvalues `(K,)` and their vectors `(nodes, K)`."""
        return self._chain((self.surface.differences @ vectors) ** 2, values * vectors**2)

    def gradient(self, values: np.ndarray, vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`jacobian @ weights`, at the cost of one eigenvalue."""
        on_edges = (self.surface.differences @ vectors) ** 2 @ weights[:, None]
        return self._chain(on_edges, vectors**2 @ (values * weights)[:, None])[..., 0]

    def _chain(self, on_edges: np.ndarray, on_nodes: np.ndarray) -> np.ndarray:
        """dλ = φᵀ(dW − λ·dA)φ, from φ's squared differences and λφ², by way of squared lengths."""
        surface, areas = self.surface, self.areas[:, None]
        cotangents, weights = self._half_cotangents, surface.weights[:, None]
        density = surface.by_edge(cotangents / areas) @ on_edges
        density += surface.corner_sums @ (on_nodes / 3)
        scale = weights / (8 * areas)
        to_squares = surface.by_edge(scale).T @ (surface.by_edge(np.ones(3)) @ on_edges)
        to_squares -= surface.by_edge(weights * cotangents / 2).T @ density
        to_squares -= on_edges * (surface.by_edge(2 * scale).T @ np.ones_like(areas))
        pulls = [surface.differences.T @ (2 * side[:, None] * to_squares) for side in self._sides.T]
        return np.stack(pulls, axis=1)
