"""OFF, OBJ, PLY and STL.

OFF and OBJ go through NumPy's table reader: trimesh fails on coloured OFF polygons, and cannot
keep an OBJ's vertex order together with negative indices.
"""

import io
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

Parsed = tuple[np.ndarray, np.ndarray | None]


def parse_off(text: str) -> Parsed:
    """Also with the counts glued to the keyword, as in ModelNet40."""
    if "#" in text:
        text = re.sub(r"#.*", "", text)
    header = re.match(r"\s*(?:[STCN]*OFF)?\s*(\d+)[ \t]+(\d+).*", text, re.IGNORECASE)
    if not header:
        raise ValueError("it does not start with OFF and the counts of vertices and faces")
    vertex_count, face_count = map(int, header.groups())
    lines = list(filter(str.strip, text[header.end() :].splitlines()))
    if len(lines) != vertex_count + face_count:
        raise ValueError(
            f"its header announces {vertex_count} vertices and {face_count} faces, but "
            f"{len(lines)} lines follow"
        )
    vertices, faces = _coordinates(lines[:vertex_count]), lines[vertex_count:]
    if not faces:
        return vertices, None
    table = np.loadtxt(faces, np.int64, usecols=range(4), ndmin=2)
    if (table[:, 0] == 3).all():
        return vertices, table[:, 1:]
    polygons = [line.split()[1 : 1 + size] for line, size in zip(faces, table[:, 0], strict=True)]
    if list(map(len, polygons)) != table[:, 0].tolist():
        raise ValueError("a face lists fewer corners than it announces")
    return vertices, _triangles(polygons)


def parse_obj(text: str) -> Parsed:
    """All objects as one shape. Materials, textures and normals are passed over."""
    text = re.sub(r"\\\r?\n|#.*", " ", text)
    vertices: list[str] = []
    polygons, vertices_before = [], []
    for keyword, values in re.findall(r"^[ \t]*([vf])[ \t]+(.*)", text, re.MULTILINE):
        if keyword == "v":
            vertices.append(values)
        else:
            polygons.append(values)
            vertices_before.append(len(vertices))
    if not polygons:
        return _coordinates(vertices), None
    corners = [line.split() for line in re.sub(r"/\S*", "", "\n".join(polygons)).split("\n")]
    faces = _triangles(corners)
    # Indices count from 1, or backwards from the last vertex so far.
    last = np.repeat(vertices_before, [len(polygon) - 2 for polygon in corners])[:, None]
    return _coordinates(vertices), np.where(faces < 0, last + faces, faces - 1)


def read_ply(path: Path) -> Parsed:
    from trimesh.exchange.ply import load_ply

    header, end, body = path.read_bytes().removeprefix(b"\xef\xbb\xbf").partition(b"end_header")
    if b"format ascii" in header:
        # Text holds more digits than the float32 that its header usually declares.
        header = re.sub(rb"property\s+float(32)?\s", b"property double ", header)
        if re.search(rb"\n[ \t\r]*\n", body):
            body = re.sub(rb"\n\s*\n", b"\n", body)
    try:
        found = load_ply(io.BytesIO(header + end + body), fix_texture=False, skip_materials=True)
    except ValueError:
        if b"format binary" not in header or not _announced(header, b"face"):
            raise
        import potpourri3d  # trimesh cannot read binary faces of mixed sizes.

        vertices, polygons = potpourri3d.read_polygon_mesh(str(path))
        return vertices, _triangles(polygons)
    vertices, faces = found.get("vertices", np.zeros((0, 3))), found.get("faces", ())
    if len(vertices) != _announced(header, b"vertex") or len(faces) < _announced(header, b"face"):
        raise ValueError("it holds fewer vertices or faces than its header announces")
    return vertices, _triangles(faces) if len(faces) else None


def _announced(header: bytes, element: bytes) -> int:
    found = re.search(rb"element\s+" + element + rb"\s+(\d+)", header)
    return int(found[1]) if found else 0


def read_stl(path: Path) -> Parsed:
    """Three vertices per facet, as stored."""
    from trimesh.exchange.stl import load_stl

    with path.open("rb") as file:
        found = load_stl(file)
    solids = found["geometry"].values() if "geometry" in found else [found]
    vertices = np.concatenate([np.zeros((0, 3)), *(solid["vertices"] for solid in solids)])
    return vertices, np.arange(len(vertices)).reshape(-1, 3)


def _coordinates(lines: list[str]) -> np.ndarray:
    return np.loadtxt(lines, usecols=range(3), ndmin=2) if lines else np.zeros((0, 3))


def _triangles(polygons: Sequence[Sequence[int | str]] | np.ndarray) -> np.ndarray:
    """Each polygon as a fan around its first corner."""
    if isinstance(polygons, np.ndarray) and polygons.shape[1:] == (3,):
        return polygons
    sizes = np.fromiter(map(len, polygons), np.int64)
    if sizes.min() < 3:
        raise ValueError(f"face {sizes.argmin()} has fewer than three corners")
    corners = np.fromiter(map(int, itertools.chain.from_iterable(polygons)), np.int64)
    first = np.repeat(np.cumsum(sizes) - sizes, sizes - 2)
    # Each polygon before this one has two corners more than it has triangles.
    second = 1 + np.arange(len(first)) + 2 * np.repeat(np.arange(len(sizes)), sizes - 2)
    return corners[np.column_stack([first, second, second + 1])]
