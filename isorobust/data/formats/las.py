"""LAS and LAZ through laspy, once the sizes that it would trust are known to fit the file."""

import io
import struct
from pathlib import Path
from typing import Any

import numpy as np

from isorobust.data.formats.content import check_ending, cut_short
from isorobust.data.formats.shape import MAX_POINTS, Shape

LEAST_HEADER_BYTES = 227
RECORD_HEADER_BYTES = 54
# Points are decoded this many bytes at a time, so that memory follows what is really there.
BLOCK_BYTES = 2**24
# The decoder reserves room for a whole chunk. The usual 50,000 points are far below this size, and
# a larger chunk must be in proportion to its compressed bytes.
LARGE_CHUNK_BYTES, MAX_EXPANSION = 2**26, 100
UNCHUNKED = 1  # The compressor of the earliest LAZ files.
# From point format 6 on, a chunk is made of layers, with one more for each extra byte.
LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}
# As CloudCompare and PDAL name their extra dimensions, in lower case and without separators.
NORMAL_NAMES = (("normalx", "normaly", "normalz"), ("nx", "ny", "nz"))


def read_las(path: Path) -> Shape:
    import laspy
    import lazrs

    content = path.read_bytes()
    if not content.startswith(b"LASF"):
        raise ValueError("it does not start with LASF, as a LAS point cloud does")
    if len(content) < LEAST_HEADER_BYTES:
        raise ValueError("it is cut short within its header")
    points_start, record_count = struct.unpack_from("<II", content, 96)
    if not record_count * RECORD_HEADER_BYTES <= points_start <= len(content):
        raise ValueError("it is cut short, or its header announces more than it holds")
    try:
        with laspy.open(io.BytesIO(content), read_evlrs=False) as reader:
            header = reader.header
            if not header.point_count:
                raise ValueError("its header announces no points")
            (_check_chunks if header.are_points_compressed else _check_records)(header, content)
            if header.point_count > MAX_POINTS:
                raise ValueError(f"the limit for one shape is {MAX_POINTS:,} points")
            names = ["x", "y", "z", *_normal_dimensions(header)]
            blocks = reader.chunk_iterator(BLOCK_BYTES // header.point_format.size)
            table = np.concatenate([np.column_stack([b[name] for name in names]) for b in blocks])
    except laspy.LaspyException as error:
        raise ValueError(f"its header is damaged ({error!r})") from error
    except lazrs.LazrsError as error:
        raise ValueError(f"its compressed points are damaged or cut short ({error})") from error
    return Shape(table[:, :3], normals=table[:, 3:] if len(names) > 3 else None, up_axis="z")


def _normal_dimensions(header: Any) -> list[str]:
    extra = header.point_format.extra_dimension_names
    names = {"".join(filter(str.isalpha, name)).lower(): name for name in extra}
    found = next((triple for triple in NORMAL_NAMES if names.keys() >= set(triple)), ())
    return [names[name] for name in found]


def _check_records(header: Any, content: bytes) -> None:
    end = header.offset_to_point_data + header.point_count * header.point_format.size
    if end > len(content):
        raise cut_short(header.point_count, "points")
    # Extended records may follow, as may waveforms and the spatial index of LAStools.
    has_appendix = header.number_of_evlrs or header.start_of_waveform_data_packet_record
    if not has_appendix and b"LAStools" not in content[end : end + 20]:
        check_ending(content[end:], header.point_format.size)


def _check_chunks(header: Any, content: bytes) -> None:
    """The decoder ends the whole process if it cannot allocate what a damaged size asks for."""
    import lazrs

    start, point_bytes = header.offset_to_point_data + 8, header.point_format.size
    records = header.vlrs.get("LasZipVlr")
    if not records or (layout := lazrs.LazVlr(records[0].record_data)).item_size() != point_bytes:
        raise ValueError("its header does not describe how its points are compressed")
    if records[0].record_data[0] == UNCHUNKED:
        return
    table_start = int.from_bytes(content[start - 8 : start], "little", signed=True)
    if table_start == -1:  # A writer that cannot seek puts this at the end.
        table_start = int.from_bytes(content[-8:], "little", signed=True)
    if not start <= table_start <= len(content) - 8:
        raise ValueError("it is cut short: the table of chunks that ends a LAZ file is missing")
    damaged = ValueError("its table of compressed chunks is damaged")
    # A chunk begins with one uncompressed point, though the last may be empty.
    if struct.unpack_from("<I", content, table_start + 4)[0] > 1 + table_start // point_bytes:
        raise damaged
    stream = io.BytesIO(content)
    stream.seek(header.offset_to_point_data)
    chunks = lazrs.read_chunk_table(stream, layout)
    counts = [count for count, size in chunks if size >= point_bytes]
    if sum(counts) < header.point_count:
        raise cut_short(header.point_count, "points")
    if sum(counts[:-1]) >= header.point_count:
        raise ValueError("it holds more data than its header announces")
    for count, size in chunks:
        is_too_large = count * point_bytes > max(LARGE_CHUNK_BYTES, MAX_EXPANSION * size)
        if start + size > table_start or is_too_large:
            raise damaged
        if header.point_format.id in LAYERS and size >= point_bytes:
            layers = LAYERS[header.point_format.id] + header.point_format.num_extra_bytes
            if sum(struct.unpack_from(f"<{layers}I", content, start + point_bytes + 4)) > size:
                raise damaged
        start += size
