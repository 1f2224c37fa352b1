import base64
import io
import json
import struct

import numpy as np
import pytest
import trimesh

SQUARE = np.float32([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)])
COMPONENTS = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "float32": 5126}
KINDS = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


def glb(arrays=(SQUARE,), primitive=(), accessor=(), **description):
    """One mesh of points. `primitive` and `accessor` add to its primitive and first accessor."""
    data, views, accessors = b"", [], []
    for index, array in enumerate(arrays):
        views.append({"buffer": 0, "byteOffset": len(data), "byteLength": array.nbytes})
        kind, component = KINDS[array[0].size], COMPONENTS[array.dtype.name]
        accessors.append(
            {"bufferView": index, "count": len(array), "type": kind, "componentType": component}
        )
        data += array.tobytes() + bytes(-array.nbytes % 4)
    accessors[0].update(accessor)
    defaults = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "mode": 0, **dict(primitive)}]}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": len(data)}],
    }
    text = json.dumps(defaults | description).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text
    chunks += struct.pack("<I4s", len(data), b"BIN") + data
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


def test_a_scene_of_nested_and_repeated_meshes_is_where_trimesh_puts_it(read):
    scene, matrices = trimesh.Scene(), trimesh.transformations
    first = matrices.compose_matrix((1, 2, 3), angles=(0.3, 0.5, 0.7), translate=(4, 5, 6))
    mirror = matrices.compose_matrix((-1, 1, 1), angles=(1, 0, 0), translate=(9, 0, 0))
    scene.add_geometry(trimesh.creation.box(), "a", "box", transform=first)
    scene.add_geometry(trimesh.creation.icosphere(1), "b", "ball", "a", mirror)
    scene.graph.update("c", "b", matrix=first, geometry="box")
    content = scene.export(file_type="glb")

    shape, expected = read("a.glb", content), trimesh.load_mesh(io.BytesIO(content), "glb")
    mesh = trimesh.Trimesh(shape.vertices, shape.faces)
    assert (len(shape.faces), shape.up_axis) == (12 + 80 + 12, "y")
    np.testing.assert_allclose(mesh.bounds, expected.bounds)
    np.testing.assert_allclose([mesh.area, mesh.volume], [expected.area, expected.volume])


def test_points_and_normals_are_scaled_then_rotated_then_moved(read):
    quarter_turn_about_z = [0, 0, 0.5**0.5, 0.5**0.5]
    node = {"mesh": 0, "scale": [2, 1, 1], "rotation": quarter_turn_about_z}
    content = glb(
        [np.float32([(1, 2, 3)]), np.float32([(0.6, 0.8, 0)])],
        {"attributes": {"POSITION": 0, "NORMAL": 1}},
        nodes=[{"mesh": 0}, node | {"translation": [10, 0, 0]}],
        scenes=[{"nodes": [0]}, {"nodes": [1]}],
        scene=1,
    )
    shape = read("a.glb", content)
    assert shape.faces is None
    np.testing.assert_allclose(shape.vertices, [(8, 2, 3)])
    np.testing.assert_allclose(shape.normals, [(-0.8, 0.3, 0)] / np.hypot(0.8, 0.3), atol=1e-7)


@pytest.mark.parametrize(
    ("mode", "indices", "faces"),
    [
        (4, [0, 1, 2], [[0, 1, 2]]),
        (5, [0, 1, 3, 2], [[0, 1, 3], [3, 1, 2]]),
        (6, [0, 1, 2, 3], [[0, 1, 2], [0, 2, 3]]),
    ],
)
def test_triangles_strips_and_fans(read, mode, indices, faces):
    content = glb([SQUARE, np.uint16(indices)], {"mode": mode, "indices": 1})
    assert read("a.glb", content).faces.tolist() == faces


SPARSE = {
    "count": 1,
    "indices": {"bufferView": 1, "componentType": 5123},
    "values": {"bufferView": 2},
}
EMBEDDED = "data:application/octet-stream;base64," + base64.b64encode(SQUARE.tobytes()).decode()
STORAGES = {
    "quantised": glb([np.int16(SQUARE * 32767)], accessor={"normalized": True}),
    "interleaved": glb(
        [np.pad(SQUARE, ((0, 0), (1, 0)), constant_values=7)],
        accessor={"type": "VEC3", "byteOffset": 4},
        bufferViews=[{"buffer": 0, "byteLength": 64, "byteStride": 16}],
    ),
    "sparse": glb(
        [SQUARE * np.float32([[1], [1], [9], [1]]), np.uint16([2]), SQUARE[2:3]],
        accessor={"sparse": SPARSE},
    ),
    "embedded": glb([SQUARE * 9], buffers=[{"uri": EMBEDDED}]),
    "morphed": glb(
        [SQUARE / 2, SQUARE * 2],
        {"targets": [{"POSITION": 1}]},
        nodes=[{"mesh": 0, "weights": [0.25]}],
    ),
    "no scene": glb(scenes=[]),
}


@pytest.mark.parametrize("name", STORAGES)
def test_ways_to_store_positions(read, name):
    np.testing.assert_array_equal(read("a.glb", STORAGES[name]).vertices, SQUARE)


def test_a_skinned_mesh_follows_its_joints_and_not_its_node(read):
    binds = np.float32([np.eye(4), np.eye(4)])
    binds[1, 3, 2] = -2  # Columns come first.
    content = glb(
        [SQUARE, np.uint8([(0, 1, 0, 0)] * 4), np.float32([(0.75, 0.25, 0, 0)] * 4), binds],
        {"attributes": {"POSITION": 0, "JOINTS_0": 1, "WEIGHTS_0": 2}},
        nodes=[{"mesh": 0, "skin": 0, "scale": [9] * 3}, {}, {"translation": [0, 0, 10]}],
        scenes=[{"nodes": [0, 1, 2]}],
        skins=[{"joints": [1, 2], "inverseBindMatrices": 3}],
    )
    np.testing.assert_allclose(read("a.glb", content).vertices, np.add(SQUARE, (0, 0, 2)))


def test_a_file_beside_it_is_never_read(tmp_path, refuse):
    (tmp_path / "points.bin").write_bytes(SQUARE.tobytes())
    refuse("a.glb", glb(buffers=[{"uri": "points.bin", "byteLength": 48}]), "in another file")


def test_a_scene_cannot_repeat_a_mesh_without_limit(read):
    nodes, scenes = [{"mesh": 0}] * 2000, [{"nodes": list(range(2000))}]
    with pytest.raises(ValueError, match="limit for a file of its size"):
        read("a.glb", glb([np.tile(SQUARE, (2000, 1))], nodes=nodes, scenes=scenes))


BROKEN = {
    "does not start with glTF": b"{}",
    "cut short": glb()[:-4],
    "more than its data holds": glb(accessor={"count": 5}),
    "limit for a file of its size": glb(accessor={"count": 30_000_000}),
    "Draco": glb(extensionsRequired=["KHR_draco_mesh_compression"]),
    "GPU instances": glb(nodes=[{"mesh": 0, "extensions": {"EXT_mesh_gpu_instancing": {}}}]),
    "no data": glb(accessors=[{"count": 4, "type": "VEC3", "componentType": 5126}]),
    "do not form a tree": glb(nodes=[{"mesh": 0, "children": [0]}]),
    "not among its 4": glb([SQUARE, np.uint16([0, 1, 4])], {"mode": 4, "indices": 1}),
    "no points or triangles": glb(primitive={"mode": 1}),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_file_is_named_with_its_cause(refuse, cause):
    refuse("a.glb", BROKEN[cause], cause)
