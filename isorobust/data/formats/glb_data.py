"""The container of a GLB file: its JSON description, and the arrays that this points to."""

import base64
import json
import struct
from typing import Any

import numpy as np

from isorobust.data.formats.shape import MAX_POINTS

COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4, "MAT4": 16}
COMPRESSIONS = {
    "KHR_draco_mesh_compression": "Draco",
    "EXT_meshopt_compression": "meshopt",
    "KHR_meshopt_compression": "meshopt",
}
# A scene may repeat its meshes up to this many rows of data for each byte of the file.
MAX_EXPANSION = 30
# An array takes as much memory and time as this many rows, however short it is.
ARRAY_OVERHEAD_ROWS = 100

Json = dict[str, Any]


class Container:
    """Reads arrays from the file's own bytes only, and never more than their number justifies."""

    def __init__(self, content: bytes) -> None:
        if not content.startswith(b"glTF"):
            raise ValueError("it does not start with glTF, as a GLB file does")
        version, size, json_size = struct.unpack_from("<III", content.ljust(16, b"\0"), 4)
        if len(content) < max(size, 20 + json_size):
            raise ValueError("it is cut short: it holds fewer bytes than its header announces")
        if version != 2:
            raise ValueError(f"it is glTF {version}: export it as glTF 2")
        try:
            self.description: Json = json.loads(content[20 : 20 + json_size].rstrip(b"\0"))
        except ValueError as error:
            raise ValueError(f"its JSON description is damaged ({error})") from error
        for name in self.description.get("extensionsRequired", []):
            if name in COMPRESSIONS:
                raise ValueError(f"it uses {COMPRESSIONS[name]} compression: export it without")
        self._buffers = {0: memoryview(content)[28 + json_size :]}
        for index, buffer in enumerate(self.description.get("buffers", [])):
            if (uri := buffer.get("uri", "")).startswith("data:"):
                self._buffers[index] = memoryview(base64.b64decode(uri.partition(",")[2]))
            elif uri:
                self._buffers.pop(index, None)
        self._row_limit, self._rows = min(MAX_POINTS, MAX_EXPANSION * len(content)), 0

    def item(self, kind: str, index: int) -> Json:
        items = self.description.get(kind, [])
        if not 0 <= index < len(items):
            raise ValueError(f"it refers to number {index} of its {len(items)} {kind}")
        return items[index]

    def count_rows(self, count: int) -> None:
        """Counts an array that the scene asks for against the limit."""
        self._rows += abs(count) + ARRAY_OVERHEAD_ROWS
        if self._rows > self._row_limit:
            raise ValueError(
                f"its scene announces more than {self._row_limit:,} vertices and indices, which is "
                "the limit for a file of its size"
            )

    def array(self, index: int, kind: str) -> np.ndarray:
        """An accessor's values `(N, width)`."""
        accessor = self.item("accessors", index)
        if accessor["type"] != kind:
            raise ValueError(f"its accessor {index} is {accessor['type']}, and must be {kind}")
        dtype, count = np.dtype(COMPONENTS[accessor["componentType"]]), accessor["count"]
        self.count_rows(count)
        if "bufferView" in accessor:
            values = self._view(accessor, dtype, count, WIDTHS[kind])
        else:
            values = np.zeros((count, WIDTHS[kind]), dtype)
        if sparse := accessor.get("sparse"):
            row_type = np.dtype(COMPONENTS[sparse["indices"]["componentType"]])
            rows = self._view(sparse["indices"], row_type, sparse["count"], 1).ravel()
            values = values.copy()
            values[rows] = self._view(sparse["values"], dtype, sparse["count"], WIDTHS[kind])
        if accessor.get("normalized") and dtype.kind != "f":
            return np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def _view(self, reference: Json, dtype: np.dtype, count: int, width: int) -> np.ndarray:
        view = self.item("bufferViews", reference["bufferView"])
        if view["buffer"] not in self._buffers:
            raise ValueError("its geometry is in another file: export it as one GLB")
        data = self._buffers[view["buffer"]][view.get("byteOffset", 0) :][: view["byteLength"]]
        offset, row_bytes = reference.get("byteOffset", 0), width * dtype.itemsize
        stride = max(view.get("byteStride", 0), row_bytes)
        if offset + (count - 1) * stride + row_bytes > len(data):
            raise ValueError(f"an accessor announces {count} values, more than its data holds")
        return np.ndarray((count, width), dtype, data, offset, (stride, dtype.itemsize))
