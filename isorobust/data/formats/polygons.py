"""Triangles that cover exactly what a file's polygons and strips cover."""

import numpy as np

from isorobust.data.formats.shape import check_indices

# The share of a polygon's area below which a reversed triangle is taken for rounding.
ROUNDING = 1e-9


def triangulate(vertices: np.ndarray, corners: np.ndarray, sizes: np.ndarray) -> np.ndarray | None:
    """Triangles `(F, 3)` in the polygons' order and winding, or None without polygons.

    Args:
        vertices: `(N, 3)`.
        corners: The vertex indices of one polygon after another.
        sizes: How many corners each polygon has.
    """
    if not len(sizes):
        return None
    if sizes.min() < 3:
        raise ValueError(f"face {sizes.argmin() + 1} has fewer than three corners")
    if sizes.max() == 3:
        return corners.reshape(-1, 3)
    check_indices(corners, len(vertices))
    starts = np.cumsum(sizes) - sizes
    triangles, owners = fans(corners, sizes)
    normals, is_folded = _folds(vertices, triangles, sizes - 2)
    if not is_folded.any():
        return triangles

    # A quad has only two diagonals, so the other one lies inside it.
    quads = np.flatnonzero(is_folded & (sizes == 4))
    rolled = corners[starts[quads, None] + [1, 2, 3, 0]].ravel()
    triangles[np.isin(owners, quads)] = fans(rolled, sizes[quads])[0]

    larger = np.flatnonzero(is_folded & (sizes > 4))
    ears = [_ears(vertices, corners[starts[i] : starts[i] + sizes[i]], normals[i]) for i in larger]
    kept = ~np.isin(owners, larger)
    owners = np.concatenate([owners[kept], np.repeat(larger, list(map(len, ears)) or 0)])
    return np.concatenate([triangles[kept], *ears])[np.argsort(owners, kind="stable")]


def fans(corners: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each polygon as a fan around its first corner, and the polygon of each triangle."""
    owners = np.repeat(np.arange(len(sizes)), sizes - 2)
    first = (np.cumsum(sizes) - sizes)[owners]
    # Each polygon before this one has two corners more than it has triangles.
    second = 1 + np.arange(len(owners)) + 2 * owners
    return np.column_stack([corners[first], corners[second], corners[second + 1]]), owners


def strip_triangles(corners: np.ndarray) -> np.ndarray:
    """The triangles of strips that are parted by -1, without those that only join two strips."""
    positions = np.arange(len(corners))
    last_break = np.maximum.accumulate(np.where(corners == -1, positions, -1))
    is_even = ((positions - last_break) % 2 == 1)[:-2]
    a, b, c = corners[:-2], corners[1:-1], corners[2:]
    is_real = (a != -1) & (b != -1) & (c != -1) & (a != b) & (b != c) & (a != c)
    return np.column_stack([np.where(is_even, a, b), np.where(is_even, b, a), c])[is_real]


def _folds(
    vertices: np.ndarray, triangles: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each polygon's normal, and whether its fan folds back, as where it leaves the polygon."""
    areas = _area_vectors(vertices, triangles)
    starts = np.cumsum(counts) - counts
    normals = np.add.reduceat(areas, starts)
    least = np.minimum.reduceat(np.vecdot(areas, np.repeat(normals, counts, axis=0)), starts)
    return normals, least < -ROUNDING * np.vecdot(normals, normals)


def _ears(vertices: np.ndarray, polygon: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """A concave polygon's triangles, by ear clipping in the coordinate plane nearest to its own."""
    import mapbox_earcut

    axis = np.abs(normal).argmax()
    points = vertices[polygon] - vertices[polygon[0]]
    flat = points.take([(axis + 1) % 3, (axis + 2) % 3], axis=1)
    ring_ends = np.array([len(polygon)], np.uint32)
    ears = mapbox_earcut.triangulate_float64(flat, ring_ends).reshape(-1, 3)
    # Earcut winds anticlockwise in the plane, whichever way the polygon runs.
    ears = ears if normal[axis] > 0 else ears[:, ::-1]
    if len(ears) < len(polygon) - 2:
        # It leaves out corners that add no area in the plane. If they do in space, the outline
        # overlaps itself there, and has no inside to keep to.
        missed = normal - _area_vectors(points, ears).sum(axis=0)
        if np.linalg.norm(missed) > 0.01 * np.linalg.norm(normal):
            return fans(polygon, np.array([len(polygon)]))[0]
    return polygon[ears]


def _area_vectors(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    a, b, c = (vertices.take(corner, axis=0) for corner in triangles.T)
    return np.cross(b - a, c - a)
