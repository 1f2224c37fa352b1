"""GLB, the binary form of glTF 2: every mesh where the default scene puts it."""

import base64
import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from isorobust.data.formats.polygons import fans, strip_triangles
from isorobust.data.formats.shape import MAX_POINTS, Shape, check_indices

COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
POINTS, TRIANGLES, STRIP, FAN = 0, 4, 5, 6
# Extensions that move or hide geometry, and what to export without.
UNSUPPORTED = {
    "KHR_draco_mesh_compression": "Draco compression",
    "EXT_meshopt_compression": "meshopt compression",
    "KHR_meshopt_compression": "meshopt compression",
    "EXT_mesh_gpu_instancing": "GPU instances",
}
# A scene may repeat its meshes up to this many vertices and indices for each byte of the file.
MAX_EXPANSION = 30

Json = dict[str, Any]


def read_glb(path: Path) -> Shape:
    content = path.read_bytes()
    model = _Model(content)
    placed = list(model.placed_primitives())
    accessors = [index for primitive, _ in placed for index in _accessors(primitive)]
    total = sum(abs(model.item("accessors", index)["count"]) for index in accessors)
    if total > (limit := min(MAX_POINTS, MAX_EXPANSION * len(content))):
        raise ValueError(
            f"its scene announces {total:,} vertices and indices, and the limit for a file of its "
            f"size is {limit:,}"
        )
    return _joined([_moved(model.shape(primitive), matrix) for primitive, matrix in placed])


class _Model:
    """A file's description and its binary data."""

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
        self.buffers = {0: memoryview(content)[28 + json_size :]}
        for index, buffer in enumerate(self.description.get("buffers", [])):
            if (uri := buffer.get("uri", "")).startswith("data:"):
                self.buffers[index] = memoryview(base64.b64decode(uri.partition(",")[2]))
            elif uri:
                self.buffers.pop(index, None)
        for name in self.description.get("extensionsRequired", []):
            if name in UNSUPPORTED:
                raise ValueError(f"it uses {UNSUPPORTED[name]}: export it without")

    def item(self, kind: str, index: int) -> Json:
        items = self.description.get(kind, [])
        if not 0 <= index < len(items):
            raise ValueError(f"it refers to number {index} of its {len(items)} {kind}")
        return items[index]

    def placed_primitives(self) -> Iterator[tuple[Json, np.ndarray]]:
        """The points and surfaces of the default scene, each with its matrix `(4, 4)`."""
        if self.description.get("scenes"):
            roots = self.item("scenes", self.description.get("scene", 0)).get("nodes", [])
        else:
            nodes = self.description.get("nodes", [])
            children = {child for node in nodes for child in node.get("children", [])}
            roots = [index for index in range(len(nodes)) if index not in children]
        pending, seen = [(index, np.eye(4)) for index in reversed(roots)], set()
        while pending:
            index, parent = pending.pop()
            if index in seen:
                raise ValueError(f"its nodes do not form a tree: node {index} is reached twice")
            seen.add(index)
            node = self.item("nodes", index)
            if "EXT_mesh_gpu_instancing" in node.get("extensions", {}):
                raise ValueError("it uses GPU instances: export it without")
            matrix = parent @ _local_matrix(node)
            pending += [(child, matrix) for child in reversed(node.get("children", []))]
            for primitive in (
                self.item("meshes", node["mesh"])["primitives"] if "mesh" in node else ()
            ):
                is_line = POINTS < primitive.get("mode", TRIANGLES) < TRIANGLES
                if "POSITION" in primitive["attributes"] and not is_line:
                    # The format tells readers to ignore the matrix of a skinned mesh.
                    yield primitive, np.eye(4) if "skin" in node else matrix

    def shape(self, primitive: Json) -> Shape:
        attributes, mode = primitive["attributes"], primitive.get("mode", TRIANGLES)
        vertices = self.array(attributes["POSITION"], 3).astype(np.float64)
        normals = self.array(attributes["NORMAL"], 3) if "NORMAL" in attributes else None
        corners = np.arange(len(vertices))
        if "indices" in primitive:
            corners = self.array(primitive["indices"], 1).ravel().astype(np.int64)
            check_indices(corners, len(vertices))
        if mode == POINTS:
            return Shape(vertices[corners], None, None if normals is None else normals[corners])
        if mode == STRIP:
            return Shape(vertices, strip_triangles(corners), normals)
        if mode == FAN:
            return Shape(vertices, fans(corners, np.array([len(corners)]))[0], normals)
        if len(corners) % 3:
            raise ValueError(f"a mesh has {len(corners)} corners, which make no whole triangles")
        return Shape(vertices, corners.reshape(-1, 3), normals)

    def array(self, index: int, width: int) -> np.ndarray:
        """An accessor's values `(N, width)`."""
        accessor = self.item("accessors", index)
        dtype, count = np.dtype(COMPONENTS[accessor["componentType"]]), accessor["count"]
        if accessor["type"] != ("VEC3" if width == 3 else "SCALAR"):
            raise ValueError(f"its accessor {index} has the wrong type, {accessor['type']}")
        sparse = accessor.get("sparse")
        if "bufferView" in accessor:
            values = self._view(accessor, dtype, count, width)
        elif sparse:
            values = np.zeros((count, width), dtype)
        else:
            raise ValueError(f"its accessor {index} has no data")
        if sparse:
            row_type = np.dtype(COMPONENTS[sparse["indices"]["componentType"]])
            rows = self._view(sparse["indices"], row_type, sparse["count"], 1).ravel()
            values = values.copy()
            values[rows] = self._view(sparse["values"], dtype, sparse["count"], width)
        if accessor.get("normalized") and dtype.kind != "f":
            return np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def _view(self, reference: Json, dtype: np.dtype, count: int, width: int) -> np.ndarray:
        view = self.item("bufferViews", reference["bufferView"])
        if view["buffer"] not in self.buffers:
            raise ValueError("its geometry is in another file: export it as one GLB")
        data = self.buffers[view["buffer"]][view.get("byteOffset", 0) :][: view["byteLength"]]
        offset, row_bytes = reference.get("byteOffset", 0), width * dtype.itemsize
        stride = max(view.get("byteStride", 0), row_bytes)
        if offset + (count - 1) * stride + row_bytes > len(data):
            raise ValueError(f"an accessor announces {count} values, more than its data holds")
        return np.ndarray((count, width), dtype, data, offset, (stride, dtype.itemsize))


def _accessors(primitive: Json) -> list[int]:
    attributes = primitive["attributes"]
    used = (attributes["POSITION"], attributes.get("NORMAL"), primitive.get("indices"))
    return [index for index in used if index is not None]


def _local_matrix(node: Json) -> np.ndarray:
    if "matrix" in node:
        return np.reshape(node["matrix"], (4, 4)).T
    matrix = np.eye(4)
    rotation = Rotation.from_quat(node.get("rotation", (0, 0, 0, 1))).as_matrix()
    matrix[:3, :3] = rotation * node.get("scale", 1)
    matrix[:3, 3] = node.get("translation", 0)
    return matrix


def _moved(shape: Shape, matrix: np.ndarray) -> Shape:
    linear, faces, normals = matrix[:3, :3], shape.faces, shape.normals
    is_mirrored = np.linalg.det(linear) < 0
    if faces is not None and is_mirrored:
        faces = faces[:, ::-1]
    if normals is not None:
        normals = normals @ np.linalg.pinv(linear)
        lengths = np.linalg.norm(normals, axis=1, keepdims=True)
        normals /= np.where(lengths, lengths, 1)
    return Shape(shape.vertices @ linear.T + matrix[:3, 3], faces, normals)


def _joined(parts: list[Shape]) -> Shape:
    if not parts:
        raise ValueError("its scene holds no points or triangles")
    starts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    faces = [
        p.faces + start for p, start in zip(parts, starts, strict=False) if p.faces is not None
    ]
    normals = [part.normals for part in parts if part.normals is not None]
    return Shape(
        np.concatenate([part.vertices for part in parts]),
        np.concatenate(faces) if faces else None,
        np.concatenate(normals) if len(normals) == len(parts) else None,
        up_axis="y",
    )
