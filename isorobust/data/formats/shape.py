"""What every reader returns, and the rules that the formats share for filling it."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from isorobust.geometry.normals import are_unit_vectors

# Compression and repeated meshes let a file stand for far more than its size.
MAX_POINTS = 10**8
NORMAL_NAMES = (("nx", "ny", "nz"), ("normal_x", "normal_y", "normal_z"))
INSPECTED_ROWS = 2000


@dataclasses.dataclass(frozen=True, eq=False)
class Shape:
    """A mesh or a point cloud.

    Attributes:
        vertices: `(N, 3)` float64, in the file's order and units.
        faces: `(F, 3)` zero-based triangles, or None for a cloud.
        normals: `(N, 3)` unit vectors, or None if the file has none for its vertices. A vertex
            that lacks one has zeros.
        up_axis: The axis that points up, if the format defines one.
    """

    vertices: np.ndarray
    faces: np.ndarray | None = None
    normals: np.ndarray | None = None
    up_axis: str | None = None


def from_fields(fields: Mapping[str, np.ndarray]) -> Shape:
    """The cloud in columns `(N,)` with lower-case names."""
    if not fields.keys() >= set("xyz"):
        raise ValueError(f"its points have no x, y and z, only {', '.join(fields)[:200]}")

    def vectors(names: Sequence[str]) -> np.ndarray:
        return np.stack([fields[name] for name in names], axis=1, dtype=np.float64)

    normals = next((vectors(names) for names in NORMAL_NAMES if fields.keys() >= set(names)), None)
    return Shape(vectors("xyz"), normals=normals)


def spread_rows(rows: np.ndarray) -> np.ndarray:
    """Enough rows, from all over an array, to tell what its columns are."""
    return rows[:: 1 + len(rows) // INSPECTED_ROWS]


def normal_columns(rows: np.ndarray) -> slice | None:
    """Where unnamed columns `(N, K)` that follow xyz hold normals: first, or last after colour."""
    width = rows.shape[1]
    for start in (0, width - 3) if width >= 3 else ():
        if are_unit_vectors(spread_rows(rows)[:, start : start + 3]):
            return slice(start, start + 3)
    return None


def unit_normals(normals: np.ndarray | None) -> np.ndarray | None:
    """Normals as `Shape` promises them. Those that are already so keep every digit."""
    if normals is None:
        return None
    normals = np.ascontiguousarray(normals, np.float64)
    if not np.isfinite(normals).all():  # PCL's mark where it could not estimate one.
        normals = np.where(np.isfinite(normals).all(axis=1, keepdims=True), normals, 0)
    if are_unit_vectors(spread_rows(normals)):
        return normals
    # MeshLab leaves normals weighted by area, and Gaussian splats fill them with zeros.
    return normalized(normals) if normals.any() else None


def normalized(vectors: np.ndarray) -> np.ndarray:
    """Vectors `(N, 3)` of length 1, except those that are zero."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths, lengths, 1)


def without_missing_returns(shape: Shape) -> Shape:
    """Without the NaN points that stand for a scanner's pixels with no return."""
    missing = np.isnan(shape.vertices)
    if not missing.any():
        return shape
    kept, faces = ~missing.any(axis=1), shape.faces
    if faces is not None:
        check_indices(faces, len(kept))
        if not kept[faces].all():
            raise ValueError(f"a face uses point {faces[~kept[faces]][0] + 1}, which is NaN")
        faces = (np.cumsum(kept) - 1)[faces]
    normals = None if shape.normals is None else shape.normals[kept]
    return Shape(shape.vertices[kept], faces, normals, shape.up_axis)


def check_indices(corners: np.ndarray, vertex_count: int) -> None:
    if corners.size and not 0 <= corners.min() <= corners.max() < vertex_count:
        raise ValueError(f"a face uses a vertex that is not among its {vertex_count}")
