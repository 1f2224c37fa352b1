"""OBJ, with all its objects as one shape and its vertices in order."""

import re
from pathlib import Path

import numpy as np

from isorobust.data.formats.content import columns, numbers, read_text
from isorobust.data.formats.polygons import triangulate
from isorobust.data.formats.shape import Shape, check_indices


def read_obj(path: Path) -> Shape:
    text = "\n" + read_text(path)
    if "#" in text:
        text = re.sub(r"#.*", "", text)
    text = text.replace("\\\n", " ")
    vertices = columns(_statements(text, "v"), 3)
    faces = _statements(text, "f")
    if not faces and "\nsurf " in text:
        raise ValueError("it holds spline surfaces, not polygons: export it as a mesh")
    sizes = np.fromiter(map(len, map(str.split, faces)), np.int64, len(faces))
    listed = "\n".join(faces)
    corners = _indices(text, "v", re.sub(r"/\S*", "", listed), sizes)
    check_indices(corners, len(vertices))
    triangles = triangulate(vertices, corners, sizes)
    try:
        return Shape(vertices, triangles, _normals(text, listed, corners, sizes, len(vertices)))
    except ValueError:  # Exporters write all sorts of things where they could compute no normal.
        return Shape(vertices, triangles)


def _statements(text: str, keyword: str) -> list[str]:
    return re.findall(rf"\n[ \t]*{keyword}[ \t]+(.*)", text)


def _indices(text: str, keyword: str, written: str, sizes: np.ndarray) -> np.ndarray:
    """From 0. In the file they count from 1, or backwards from the last `keyword` so far."""
    found = numbers(written.encode(), np.int64)
    if len(found) != sizes.sum():
        raise ValueError(f"a face has a corner that refers to no {keyword} line")
    if (found >= 0).all():
        return found - 1
    is_face = np.array(re.findall(rf"\n[ \t]*({keyword}|f)[ \t]", text)) == "f"
    before = np.repeat(np.cumsum(~is_face)[is_face], sizes)
    return np.where(found < 0, before + found, found - 1)


def _normals(
    text: str, faces: str, corners: np.ndarray, sizes: np.ndarray, vertex_count: int
) -> np.ndarray | None:
    """The normal of each vertex, unless one has several, as along a sharp edge."""
    if "vn" not in text:
        return None
    listed = columns(_statements(text, "vn"), 3)
    if not (references := re.findall(r"/[^/\s]*/(\S+)", faces)):
        return listed if len(listed) == vertex_count else None
    used = _indices(text, "vn", "\n".join(references), sizes)
    check_indices(used, len(listed))
    by_corner, normals = listed[used], np.zeros((vertex_count, 3))
    normals[corners] = by_corner
    return normals if np.allclose(normals[corners], by_corner, atol=1e-3, equal_nan=True) else None
