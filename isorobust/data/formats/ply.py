"""PLY: a header that describes elements, then their records as text or in either byte order."""

import dataclasses
import re
import struct
from pathlib import Path

import numpy as np

from isorobust.data.formats.content import check_ending, cut_short, numbers, read_bytes
from isorobust.data.formats.polygons import strip_triangles, triangulate
from isorobust.data.formats.shape import Shape, from_fields, without_missing_returns

BYTE_ORDERS = {"ascii": None, "binary_little_endian": "<", "binary_big_endian": ">"}
# The codes mean the same to NumPy and to `struct`.
TYPES = dict(
    zip(
        "char uchar short ushort int uint half float double int8 uint8 int16 uint16 int32 uint32 "
        "int64 uint64 float16 float32 float64".split(),
        "bBhHiIefdbBhHiIqQefd",
        strict=True,
    )
)
PLURALS = {"vertex": "vertices", "face": "faces"}


@dataclasses.dataclass(frozen=True)
class _Property:
    """One value in each record, or a list of values after its length."""

    name: str
    value: struct.Struct
    length: struct.Struct | None = None


@dataclasses.dataclass
class _Element:
    """A kind of record. Reading fills `values`, with lists end to end, and `lengths` for lists."""

    name: str
    count: int
    properties: list[_Property] = dataclasses.field(default_factory=list)
    values: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    lengths: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def least_bytes(self) -> int:
        return sum((each.length or each.value).size for each in self.properties)

    def cut_short(self) -> ValueError:
        return cut_short(self.count, PLURALS.get(self.name, f"{self.name} records"))


def read_ply(path: Path) -> Shape:
    content = read_bytes(path)
    if not re.match(rb"\s*ply\s", content, re.IGNORECASE):
        raise ValueError("it does not start with the line 'ply'")
    if not (end := re.search(rb"(?i)[\r\n][ \t]*end_header[ \t]*(\r*\n|\r|\Z)", content)):
        raise ValueError("its header has no end_header line, so it may be cut short")
    byte_order, elements = _parse_header(content[: end.start()])
    if not any(element.name == "vertex" and element.count for element in elements):
        raise ValueError("it holds no points: its header announces no vertices")
    # Text becomes binary doubles, whatever its declared types: it often holds more digits.
    body = memoryview(content)[end.end() :]
    if not byte_order:
        body = numbers(bytes(body)).data.cast("B")
    filled = [element for element in elements if element.count and element.properties]
    if byte_order and b"PCL generated" in content[: end.start()]:
        _mend_pcl_normals(filled, len(body))
    for element in filled:
        if element.count * element.least_bytes() > len(body):
            raise element.cut_short()
        body = body[_read_even(element, body) or _read_uneven(element, body) :]
    if not byte_order and len(body):
        raise ValueError("it holds more numbers than its header announces")
    # Stray bytes are harmless, unless they come from line endings converted all through the data.
    check_ending(body, 1 if b"\r" in end[1] or not filled else filled[-1].least_bytes())
    return without_missing_returns(_shape({e.name: e for e in elements if e.count}))


def _parse_header(header: bytes) -> tuple[str | None, list[_Element]]:
    lines = [line.decode("latin-1").lower().split() for line in header.splitlines()]
    encoding = next((words[1] for words in lines if len(words) > 1 and words[0] == "format"), None)
    if encoding not in BYTE_ORDERS:
        raise ValueError(f"its header has no format line that says {' or '.join(BYTE_ORDERS)}")
    byte_order = BYTE_ORDERS[encoding]

    def layout(name: str) -> struct.Struct:
        return struct.Struct(byte_order + TYPES[name] if byte_order else "=d")

    elements: list[_Element] = []
    for words in lines:
        match words:
            case ["element", name, count, *_] if count.isdecimal():
                if any(name == earlier.name for earlier in elements):
                    raise ValueError(f"its header has two elements named {name}")
                elements.append(_Element(name, int(count)))
            case ["property", "list", length, kind, name, *_] if (
                elements and length in TYPES and kind in TYPES
            ):
                elements[-1].properties.append(_Property(name, layout(kind), layout(length)))
            case ["property", kind, name, *_] if elements and kind in TYPES:
                elements[-1].properties.append(_Property(name, layout(kind)))
            case [keyword, *_] if keyword.startswith(("element", "property")):
                raise ValueError(f"its header line {' '.join(words)[:60]!r} is not valid PLY")
    return byte_order, elements


def _mend_pcl_normals(elements: list[_Element], body_bytes: int) -> None:
    """PCL declares normals as floats even when it writes doubles, which only the size shows."""
    surplus = body_bytes - sum(element.count * element.least_bytes() for element in elements)
    if elements and surplus == 3 * 4 * elements[0].count:
        elements[0].properties = [
            _Property(each.name, struct.Struct("<d")) if each.name in ("nx", "ny", "nz") else each
            for each in elements[0].properties
        ]


def _walk(element: _Element, body: memoryview, count: int) -> tuple[np.ndarray, int]:
    """Where each property starts in the first records, `(count, P)`, and where they end."""
    steps = [(each.length, each.value.size) for each in element.properties]
    starts, position = [], 0
    try:
        for _ in range(count):
            for length, size in steps:
                starts.append(position)
                if length is None:
                    position += size
                elif (items := length.unpack_from(body, position)[0]) >= 0 and items % 1 == 0:
                    position += length.size + int(items) * size
                else:
                    raise ValueError(f"a {element.name} record has a list of {items:g} values")
    except (struct.error, OverflowError):
        raise element.cut_short() from None
    if position > len(body):
        raise element.cut_short()
    return np.reshape(starts, (count, -1)), position


def _read_even(element: _Element, body: memoryview) -> int | None:
    """Reads records that are all laid out like the first, as views. Returns the bytes used."""
    (starts,), stride = _walk(element, body, 1)
    if element.count * stride > len(body):
        return None

    def view(layout: struct.Struct, start: int, width: int) -> np.ndarray:
        shape, strides = (element.count, width), (stride, layout.size)
        return np.ndarray(shape, layout.format, body, start, strides)

    for each, start in zip(element.properties, starts, strict=True):
        width = 1
        if each.length:
            lengths = view(each.length, start, 1)[:, 0]
            if (lengths != lengths[0]).any():
                return None
            element.lengths[each.name] = lengths
            start, width = start + each.length.size, int(lengths[0])
        element.values[each.name] = view(each.value, start, width)
    return element.count * stride


def _read_uneven(element: _Element, body: memoryview) -> int:
    """Reads records whose lists differ in length. Returns the bytes used."""
    all_starts, end = _walk(element, body, element.count)

    def gather(layout: struct.Struct, positions: np.ndarray) -> np.ndarray:
        at_every_byte = np.ndarray(max(end - layout.size + 1, 0), layout.format, body, strides=(1,))
        return at_every_byte[positions]

    for each, starts in zip(element.properties, all_starts.T, strict=True):
        if each.length:
            lengths = element.lengths[each.name] = gather(each.length, starts).astype(np.int64)
            before = np.cumsum(lengths) - lengths
            starts = np.repeat(starts + each.length.size - before * each.value.size, lengths)
            starts += np.arange(len(starts)) * each.value.size
        element.values[each.name] = gather(each.value, starts)
    return end


def _shape(elements: dict[str, _Element]) -> Shape:
    vertex = elements["vertex"]
    single = [name for name in vertex.values if name not in vertex.lengths]
    cloud = from_fields({name: vertex.values[name].reshape(-1) for name in single})
    faces = None
    if face := elements.get("face"):
        faces = triangulate(cloud.vertices, *_corners(face))
    if strips := elements.get("tristrips"):
        corners, sizes = _corners(strips)
        triangles = strip_triangles(np.insert(corners, np.cumsum(sizes), -1))
        faces = triangles if faces is None else np.concatenate([faces, triangles])
    return dataclasses.replace(cloud, faces=faces)


def _corners(element: _Element) -> tuple[np.ndarray, np.ndarray]:
    """The vertex indices of one record after another, and how many each record has."""
    lists = [name for name in element.lengths if name.startswith("vert")] or list(element.lengths)
    if len(lists) != 1:
        raise ValueError(f"its {element.name} element has no list named vertex_indices")
    values = element.values[lists[0]]
    corners = values.astype(np.int64)
    if values.dtype.kind == "f" and (corners != values).any():
        raise ValueError(f"it has {values[corners != values][0]:g} where a vertex index must be")
    return corners.ravel(), element.lengths[lists[0]].astype(np.int64)
