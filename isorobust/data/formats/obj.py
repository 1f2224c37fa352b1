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
    normals = _statements(text, "vn")
    faces = _statements(text, "f")
    if not faces and "\nsurf " in text:
        raise ValueError("it holds spline surfaces, not polygons: export it as a mesh")
    sizes = np.fromiter(map(len, map(str.split, faces)), np.int64, len(faces))
    listed = "\n".join(faces)

    def indices(keyword: str, written: str) -> np.ndarray:
        """From 0. In the file they count from 1, or backwards from the last one so far."""
        found = numbers(written.encode(), np.int64)
        if len(found) != sizes.sum():
            raise ValueError("a face has a corner without a vertex")
        if (found >= 0).all():
            return found - 1
        is_face = np.array(re.findall(rf"\n[ \t]*({keyword}|f)[ \t]", text)) == "f"
        before = np.repeat(np.cumsum(~is_face)[is_face], sizes)
        return np.where(found < 0, before + found, found - 1)

    corners = indices("v", re.sub(r"/\S*", "", listed))
    check_indices(corners, len(vertices))
    triangles = triangulate(vertices, corners, sizes)
    references = re.findall(r"/[^/\s]*/(\S+)", listed) if normals else []
    if normals and not references and len(normals) == len(vertices):
        return Shape(vertices, triangles, columns(normals, 3))
    if references and len(references) == len(corners):
        used = indices("vn", "\n".join(references))
        return Shape(vertices, triangles, _vertex_normals(normals, used, corners, len(vertices)))
    return Shape(vertices, triangles)


def _statements(text: str, keyword: str) -> list[str]:
    return re.findall(rf"\n[ \t]*{keyword}[ \t]+(.*)", text)


def _vertex_normals(
    lines: list[str], used: np.ndarray, corners: np.ndarray, vertex_count: int
) -> np.ndarray | None:
    """The normals of the corners by vertex, unless a vertex has several, as along a sharp edge."""
    if used.min() < 0 or used.max() >= len(lines):
        return None
    by_corner = columns(lines, 3)[used]
    normals = np.zeros((vertex_count, 3))
    normals[corners] = by_corner
    return normals if np.allclose(normals[corners], by_corner, atol=1e-3, equal_nan=True) else None
