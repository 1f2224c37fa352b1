"""The triangles that a mesh's or a cloud's Laplacian is built on."""

import functools
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from isorobust.geometry import meshes

MAX_VERTICES = 2_000_000
# Vertices that agree to this share of the shape's size are one.
WELDING = 2.0**-30
# What the local triangulation of a cloud looks at.
CLOUD_NEIGHBOURS = 30


class Surface:
    """Connectivity alone, which serves every later position of the vertices.

    A node is a place on the surface: vertices that coincide share one, and an unused one has none.

    Args:
        nodes: `(N,)`, each vertex's node, or -1.
        triangles: `(F, 3)`, of nodes.
        weights: `(F,)`, how much each triangle counts. In a cloud they overlap, and count less.
    """

    def __init__(self, nodes: np.ndarray, triangles: np.ndarray, weights: np.ndarray) -> None:
        self.nodes, self.triangles, self.weights = nodes, triangles, weights
        self.size = int(triangles.max()) + 1
        self.edges, self.facing = meshes.edges(triangles)
        used = np.flatnonzero(nodes >= 0)
        # `(N, nodes)`: copies each node's value to its vertices. `gather` averages them again.
        self.spread = sparse.csr_array(
            (np.ones(len(used)), (used, nodes[used])), (len(nodes), self.size)
        )
        self.gather = (self.spread.T / np.bincount(nodes[used])[:, None]).tocsr()

    @staticmethod
    def of(vertices: np.ndarray, faces: Any = None) -> "Surface":
        """For `checked_vertices`. It mends soups, repeated faces and faces that repeat a vertex."""
        if faces is not None:
            faces = meshes.checked_faces(faces, len(vertices))
        used = vertices if faces is None else vertices[np.bincount(faces.ravel()).nonzero()]
        low = used.min(axis=0)
        if not (size := (used - low).max()):
            raise ValueError("All vertices coincide, so the shape has no surface.")
        firsts, places = meshes.unique_rows(np.round((vertices - low) / (size * WELDING)))
        points = (vertices[firsts] - low) / size
        triangles = _local_triangles(points) if faces is None else places[faces]
        # A few faces nearly always settle it.
        if not any(
            np.abs(meshes.area_vectors(points, some)).max(initial=0) > 1e-14
            for some in (triangles[:9], triangles)
        ):
            raise ValueError("Every triangle has zero area, so the shape has no surface.")
        return _connected(places.tobytes(), triangles.tobytes(), faces is None)

    @functools.cached_property
    def differences(self) -> sparse.csr_array:
        """`(E, nodes)`: from values at the nodes to their difference along each edge."""
        return fixed_width_rows(self.edges, (1.0, -1.0), self.size)

    @functools.cached_property
    def corner_sums(self) -> sparse.csr_array:
        """`(F, nodes)`: from values at the nodes to their sum over each triangle."""
        return fixed_width_rows(self.triangles, (1.0, 1.0, 1.0), self.size)

    @functools.cached_property
    def components(self) -> np.ndarray:
        """`(nodes,)`: the number of each node's connected part."""
        return connected_components(self.differences.T @ self.differences, directed=False)[1]

    def by_edge(self, values: np.ndarray) -> sparse.csr_array:
        """`(F, E)`, with the values `(F, 3)` at the edges that face the corners."""
        return fixed_width_rows(self.facing, values, len(self.edges))


@functools.lru_cache(2)  # A descent or a batch brings the same faces again and again.
def _connected(places: bytes, corners: bytes, is_cloud: bool) -> Surface:
    nodes, triangles = (
        np.frombuffer(places, np.int64),
        np.frombuffer(corners, np.int64).reshape(-1, 3),
    )
    triangles = triangles[(triangles != triangles[:, meshes.HEADS]).all(axis=1)]
    distinct, copies = meshes.unique_rows(np.sort(triangles, axis=1))
    weights = np.bincount(copies) / 3 if is_cloud else np.ones(len(distinct))
    is_used = np.bincount(triangles.ravel(), minlength=nodes.max() + 1) > 0
    numbers = np.where(is_used, np.cumsum(is_used) - 1, -1)
    return Surface(numbers[nodes], numbers[triangles[distinct]], weights)


def fixed_width_rows(columns: np.ndarray, values: Any, width: int) -> sparse.csr_array:
    """A sparse matrix with equally many entries in each row."""
    starts = np.arange(0, columns.size + 1, columns.shape[1])
    entries = np.broadcast_to(values, columns.shape).ravel()
    return sparse.csr_array((entries, columns.ravel(), starts), (len(columns), width))


def checked_vertices(vertices: Any) -> np.ndarray:
    """`(N, 3)` in float64. Planar vertices `(N, 2)` get z = 0."""
    vertices = np.asarray(vertices)
    if vertices.ndim != 2 or vertices.shape[1] not in (2, 3) or vertices.dtype.kind not in "fiu":
        raise ValueError(
            f"vertices must be numbers (N, 3) or (N, 2), not {vertices.dtype} {vertices.shape}."
        )
    if not 3 <= len(vertices) <= MAX_VERTICES:
        raise ValueError(f"A shape needs 3 to {MAX_VERTICES:,} vertices, not {len(vertices):,}.")
    if not np.isfinite(vertices).all():
        raise ValueError(f"Vertex {np.isfinite(vertices).all(axis=1).argmin()} is NaN or infinite.")
    return np.pad(vertices.astype(np.float64), ((0, 0), (0, 3 - vertices.shape[1])))


def _local_triangles(points: np.ndarray) -> np.ndarray:
    """Each point's Delaunay triangles in its tangent plane (Sharp and Crane, SGP 2020)."""
    import potpourri3d

    if len(points) <= CLOUD_NEIGHBOURS:
        raise ValueError(
            f"A cloud needs more than {CLOUD_NEIGHBOURS} distinct points for a Laplacian, and "
            f"this one has {len(points)}. If it is a mesh, pass its faces."
        )
    spreads = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    if spreads[1] < 1e-6 * spreads[0]:
        raise ValueError("The points lie on a line, so the cloud has no surface.")
    # Files round their coordinates, so distances tie, and rounding errors would then decide.
    points = points - points.mean(axis=0)
    points *= 1 + 1e-6 * np.random.default_rng(0).standard_normal((len(points), 1))
    found = potpourri3d.PointCloudLocalTriangulation(points).get_local_triangulation()
    return found[found[..., 0] >= 0].astype(np.int64)
