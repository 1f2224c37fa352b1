"""PCD, the Point Cloud Library's format."""

import dataclasses
import itertools
import re
import struct
from pathlib import Path

import numpy as np

from isorobust.data.formats.content import check_ending, cut_short, numbers, read_bytes
from isorobust.data.formats.shape import MAX_POINTS, Shape, from_fields, without_missing_returns

# LZF's longest reference takes 3 bytes and stands for 264.
LZF_MAX_EXPANSION = 88
TYPES = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")


@dataclasses.dataclass(frozen=True)
class _Field:
    name: str
    dtype: np.dtype
    count: int

    @property
    def size(self) -> int:
        return self.count * self.dtype.itemsize


def read_pcd(path: Path) -> Shape:
    content = read_bytes(path)
    if not (end := re.search(rb"(?i)[\r\n][ \t]*DATA[ \t]+(\w+)[ \t]*(\r*\n|\r|\Z)", content)):
        raise ValueError("it has no PCD header, which ends in a DATA line")
    fields, count = _parse_header(content[: end.start()])
    encoding, body = end[1].decode().lower(), memoryview(content)[end.end() :]
    if encoding == "ascii":
        # Text often holds more digits than its declared types.
        fields = [dataclasses.replace(field, dtype=np.dtype(np.float64)) for field in fields]
        body = numbers(bytes(body)).data.cast("B")
    record_bytes = sum(field.size for field in fields)
    is_compressed = encoding == "binary_compressed"
    if is_compressed:
        body = _decompress(body, count, record_bytes)
    elif encoding not in ("ascii", "binary"):
        raise ValueError(f"its DATA is {encoding}, not ascii, binary or binary_compressed")
    if len(body) < count * record_bytes:
        raise cut_short(count, "points")
    rest = body[count * record_bytes :]
    if encoding == "ascii" and len(rest):
        raise ValueError("it holds more numbers than its header announces")
    check_ending(rest, 1 if b"\r" in end[2] else record_bytes)

    columns = {}
    starts = itertools.accumulate((field.size for field in fields), initial=0)
    for field, start in zip(fields, starts, strict=False):
        # Compressed data holds one field after another, and the rest one point after another.
        offset, stride = (start * count, field.size) if is_compressed else (start, record_bytes)
        if field.count == 1:
            columns[field.name] = np.ndarray(count, field.dtype, body, offset, (stride,))
    return without_missing_returns(from_fields(columns))


def _parse_header(header: bytes) -> tuple[list[_Field], int]:
    """The fields and the number of points. Early versions leave out most lines."""
    lines = (line.decode("latin-1").partition("#")[0].lower() for line in header.splitlines())
    entries = {words[0]: words[1:] for line in lines if (words := line.split())}

    def whole(key: str, default: list[int]) -> list[int]:
        if key in entries and not (entries[key] and all(map(str.isdecimal, entries[key]))):
            raise ValueError(f"its {key.upper()} line must hold whole numbers")
        return list(map(int, entries[key])) if key in entries else default

    names = entries.get("fields") or entries.get("columns")
    if not names or not entries.keys() & {"points", "width"}:
        raise ValueError("its header lacks the FIELDS line, or both POINTS and WIDTH")
    kinds = entries.get("type", ["f"] * len(names))
    sizes, counts = whole("size", [4] * len(names)), whole("count", [1] * len(names))
    if not len(names) == len(kinds) == len(sizes) == len(counts):
        raise ValueError("its FIELDS, SIZE, TYPE and COUNT lines differ in length")
    fields = []
    for name, kind, size, count in zip(names, kinds, sizes, counts, strict=True):
        if f"{kind}{size}" not in TYPES:
            raise ValueError(f"its field {name} has the unknown TYPE {kind.upper()} of SIZE {size}")
        fields.append(_Field(name, np.dtype(f"<{kind}{size}"), count))
    points = whole("points", [whole("width", [0])[0] * whole("height", [1])[0]])[0]
    if not points:
        raise ValueError("its header announces no points")
    return fields, points


def _decompress(body: memoryview, count: int, record_bytes: int) -> memoryview:
    import lzf

    if len(body) < 8:
        raise cut_short(count, "points")
    packed_bytes, size = struct.unpack_from("<II", body)
    packed = bytes(body[8 : 8 + packed_bytes])
    if len(packed) < packed_bytes or count * record_bytes > min(
        size, packed_bytes * LZF_MAX_EXPANSION
    ):
        raise cut_short(count, "points")
    if size > count * record_bytes:
        raise ValueError("it holds more data than its header announces")
    if count > MAX_POINTS:
        raise ValueError(f"the limit for one shape is {MAX_POINTS:,} points")
    try:
        unpacked = lzf.decompress(packed, size)
    except ValueError:
        unpacked = None
    if unpacked is None:
        raise ValueError("its compressed data is damaged")
    return memoryview(unpacked)
