"""Free functions on triangle meshes, in NumPy."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import Delaunay

# The ends of the edge that faces each corner.
HEADS, TAILS = [1, 2, 0], [2, 0, 1]


def checked_faces(faces: Any, vertex_count: int) -> np.ndarray:
    """Triangles `(F, 3)` as int64, or a `ValueError` that names the fault."""
    faces = np.asarray(faces)
    if faces.ndim != 2 or faces.shape[1] != 3 or not len(faces):
        raise ValueError(f"faces must be triangles (F, 3), not an array of shape {faces.shape}.")
    if faces.dtype.kind not in "iuf" or (faces.dtype.kind == "f" and (faces % 1 != 0).any()):
        raise ValueError("faces must hold whole numbers: the indices of vertices.")
    low, high = int(faces.min()), int(faces.max())
    if low < 0 or high >= vertex_count:
        hint = " They seem to count from 1: subtract 1." if (low, high) == (1, vertex_count) else ""
        raise ValueError(
            f"faces use vertices {low} to {high}, and there are {vertex_count}, from 0.{hint}"
        )
    return faces.astype(np.int64)


def faces_of_each(faces: Any, count: int) -> list[Any]:
    """An entry for each shape, from None, shared faces `(F, 3)`, or one entry a shape."""
    if faces is None or not len(faces) or np.ndim(faces[0]) == 1:
        return [faces] * count
    if len(faces) != count:
        raise ValueError(f"There are {count} shapes, and faces for {len(faces)}.")
    return list(faces)


class SharedFaces(list[np.ndarray]):
    """An entry for each shape, where the user gave one array `(F, 3)` for all."""


def checked_faces_of_each(faces: Any, shapes: Any) -> list[np.ndarray] | None:
    """Triangles in int32 for each shape, or None for clouds."""
    if faces is None:
        return None
    entries, checked = faces_of_each(faces, len(shapes)), {}
    keys = [(id(entry), len(shape)) for entry, shape in zip(entries, shapes, strict=True)]
    for index, (entry, key) in enumerate(zip(entries, keys, strict=True)):
        try:
            if key not in checked:
                checked[key] = checked_faces(entry, key[1]).astype(np.int32)
        except ValueError as error:
            raise ValueError(f"Shape {index}: {error}") from error
    is_shared = isinstance(faces, SharedFaces) or (len(faces) > 0 and np.ndim(faces[0]) == 1)
    return (SharedFaces if is_shared else list)(checked[key] for key in keys)


def unique_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first stands, in order, and each row's place in that list."""
    order = np.lexsort(rows.T)
    is_new = np.r_[True, (np.diff(rows[order], axis=0) != 0).any(axis=1)]
    firsts = np.empty(len(rows), np.int64)
    firsts[order] = order[is_new][np.cumsum(is_new) - 1]
    is_first = firsts == np.arange(len(rows))
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[firsts]


def edges(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct edges `(E, 2)`, and which of them faces each corner, `(F, 3)`."""
    heads, tails, count = faces[:, HEADS], faces[:, TAILS], int(faces.max()) + 1
    keys = np.minimum(heads, tails) * count + np.maximum(heads, tails)
    distinct, facing = np.unique(keys, return_inverse=True)
    return np.column_stack(np.divmod(distinct, count)), facing.reshape(-1, 3)


def border(faces: np.ndarray) -> np.ndarray:
    """The edges `(E, 2)` that belong to a single face, in that face's direction."""
    _, facing = edges(faces)
    alone = np.bincount(facing.ravel())[facing] == 1
    return np.column_stack([faces[:, HEADS][alone], faces[:, TAILS][alone]])


def breadth_first(faces: np.ndarray, size: int, count: int) -> np.ndarray:
    """`(size, count)`: the others that are fewest edges from each vertex, filled up with itself."""
    ends, _ = edges(faces)
    step = sparse.csr_array(
        (np.ones(ends.size), (ends.ravel(), ends[:, ::-1].ravel())), (size, size)
    )
    ring = reached = sparse.eye_array(size, format="csr")
    found, filled = np.tile(np.arange(size)[:, None], count), np.zeros(size, int)
    while ring.nnz:
        ring = (ring @ step).sign()
        ring = (ring - ring * reached).sorted_indices()
        rows, columns = ring.nonzero()
        places = filled[rows] + np.arange(len(rows)) - np.searchsorted(rows, rows)
        found[rows[places < count], places[places < count]] = columns[places < count]
        filled, reached = filled + np.bincount(rows, minlength=size), reached + ring
        ring = sparse.diags_array(filled < count, dtype=float) @ ring
    return found


def area_vectors(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Each face's normal `(F, 3)`, as long as its area."""
    first, second, third = vertices[faces.T]
    return np.cross(second - first, third - first) / 2


def volume(vertices: np.ndarray, faces: np.ndarray) -> float:
    """Of a closed mesh. It is negative if the faces run clockwise, seen from outside."""
    centred = vertices - vertices.mean(axis=0)
    return float(np.vdot(centred[faces[:, 0]], area_vectors(centred, faces)) / 3)


def subdivided(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same surface with each triangle cut in four. The old vertices come first."""
    ends, facing = edges(faces)
    middles = len(vertices) + facing
    corners = np.stack([faces, middles[:, TAILS], middles[:, HEADS]], axis=2).reshape(-1, 3)
    return np.vstack([vertices, vertices[ends].mean(axis=1)]), np.vstack([corners, middles])


def disc(rings: int) -> tuple[np.ndarray, np.ndarray]:
    """The unit disc in the xy plane, with 3·r·(r + 1) + 1 vertices."""
    circles = [r * np.exp(2j * np.pi * np.arange(6 * r) / (6 * r)) for r in range(1, rings + 1)]
    places = np.concatenate([[0], *circles]) / rings
    vertices = np.column_stack([places.real, places.imag, 0 * places.real])
    return vertices, Delaunay(vertices[:, :2]).simplices.astype(np.int64)


def sphere(subdivisions: int) -> tuple[np.ndarray, np.ndarray]:
    """The unit icosphere, with 10·4ˢ + 2 vertices."""
    import trimesh

    mesh = trimesh.creation.icosphere(subdivisions)
    return np.array(mesh.vertices), np.array(mesh.faces)
