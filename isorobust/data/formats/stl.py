"""STL, as text or binary, with three vertices for each facet."""

import re
from pathlib import Path

import numpy as np

from isorobust.data.formats.content import check_ending, cut_short, numbers, read_text
from isorobust.data.formats.shape import Shape

HEADER_BYTES = 84
FACET = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attribute", "<u2")])


def read_stl(path: Path) -> Shape:
    content = path.read_bytes()
    # Binary files may begin with "solid" too, but their count or first facet has a zero byte.
    is_binary = len(content) >= HEADER_BYTES and b"\0" in content[: HEADER_BYTES + FACET.itemsize]
    is_utf16 = "facet".encode("utf-16-le") in content[:400]
    vertices = _binary(content) if is_binary and not is_utf16 else _text(read_text(path))
    return Shape(vertices, np.arange(len(vertices)).reshape(-1, 3))


def _binary(content: bytes) -> np.ndarray:
    count = int.from_bytes(content[HEADER_BYTES - 4 : HEADER_BYTES], "little")
    body = memoryview(content)[HEADER_BYTES:]
    held = len(body) // FACET.itemsize
    count = count or held  # Writers that stream their facets leave the count at zero.
    if held < count:
        raise cut_short(count, "facets")
    check_ending(body[count * FACET.itemsize :], FACET.itemsize)
    return np.frombuffer(body, FACET, count)["vertices"].astype(np.float64).reshape(-1, 3)


def _text(text: str) -> np.ndarray:
    # A solid's name may hold any word. It ends with its line, or at the first facet.
    text = re.sub(r"solid.*?(?=facet\s+normal|\n|\Z)", "solid ", text.lower())
    corners = re.findall(r"vertex\s+(\S+\s+\S+\s+\S+)", text)
    if not corners:
        raise ValueError("it holds no points: it is neither binary STL nor text with facets")
    before, _, after = text.rpartition("solid")
    if not before[-10:].rstrip(" _").endswith("end") or "facet" in after:
        raise ValueError("it is cut short: its last solid has no endsolid line")
    if len(corners) != 3 * text.count("outer"):
        raise ValueError("a facet does not have three vertices")
    # Commas can only be the decimal marks of the writer's locale.
    return numbers("\n".join(corners).replace(",", ".").encode()).reshape(-1, 3)
