"""OFF, with the colours and normals that its keyword announces."""

import re
from pathlib import Path

import numpy as np

from isorobust.data.formats.content import columns, numbers, read_text
from isorobust.data.formats.polygons import triangulate
from isorobust.data.formats.shape import Shape

# ModelNet40 has files with the counts glued to the keyword.
HEADER = re.compile(r"\s*(?:([STCN]*)OFF)?\s*(\d+)[ \t]+(\d+).*", re.IGNORECASE)


def read_off(path: Path) -> Shape:
    text = read_text(path)
    if "#" in text:
        text = re.sub(r"#.*", "", text)
    if not (header := HEADER.match(text)):
        raise ValueError("it does not start with OFF and the counts of vertices and faces")
    prefix, vertex_count, face_count = (header[1] or "").upper(), int(header[2]), int(header[3])
    lines = list(filter(str.strip, text[header.end() :].splitlines()))
    if len(lines) != vertex_count + face_count:
        raise ValueError(
            f"its header announces {vertex_count} vertices and {face_count} faces, but "
            f"{len(lines)} lines follow"
            + (", so it is cut short" if len(lines) < vertex_count + face_count else "")
        )
    vertices, normals = _vertices(lines[:vertex_count], prefix)
    return Shape(vertices, triangulate(vertices, *_polygons(lines[vertex_count:])), normals)


def _vertices(lines: list[str], prefix: str) -> tuple[np.ndarray, np.ndarray | None]:
    first = lines[0].split() if lines else []
    if "N" not in prefix or len(first) < 6:
        return columns(lines, 3), None
    # The format puts normals before colours, and MeshLab puts them after its four whole numbers.
    is_colour_first = len(first) >= 10 and all(map(str.isdecimal, first[3:7])) and prefix == "NC"
    table = columns(lines, 10 if is_colour_first else 6)
    return table[:, :3], table[:, -3:]


def _polygons(lines: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The corners of one face after another, and how many each has. Colours may follow them."""
    table = columns(lines, 4, np.int64)
    sizes = table[:, 0]
    if (sizes <= 3).all():
        return table[:, 1:].ravel(), sizes
    rows = zip(lines, sizes.tolist(), strict=True)
    listed = "\n".join(" ".join(line.split()[1 : 1 + size]) for line, size in rows)
    corners = numbers(listed.encode(), np.int64)
    if len(corners) != sizes.sum():
        raise ValueError("a face lists fewer corners than it announces")
    return corners, sizes
