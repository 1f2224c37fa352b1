"""Polygons in every format that has them, and what is particular to OFF, OBJ and STL."""

import struct

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

SQUARE = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n"
CORNERS = np.array(SQUARE.split(), float).reshape(-1, 3).tolist()
OBJ_SQUARE = "".join(f"v {line}\n" for line in SQUARE.splitlines())
# Outlines, with their areas.
OUTLINES = [
    ([(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)], 3),
    ([(0, 0), (2, 1), (4, 0), (2, 3)], 4),
    ([(0, 0), (1, 0), (3, 0), (3, 2), (2, 2), (2, 1), (1, 1), (1, 2), (0, 2)], 5),
    # A frame, joined to its hole by a cut.
    ([(0, 0), (3, 0), (3, 3), (0, 3), (0, 0), (1, 1), (1, 2), (2, 2), (2, 1), (1, 1)], 8),
    ([(0, 0), (1, 0), (0, 1)], 0.5),
]


def lines(rows, mark=""):
    return "".join(mark + " ".join(map(str, row)) + "\n" for row in rows)


def polygon_file(name, vertices, polygons):
    if name == "a.obj":
        return lines(vertices, "v ") + lines([p + 1 for p in polygons], "f ")
    body = lines(vertices) + lines([len(p), *p] for p in polygons)
    if name == "a.off":
        return f"OFF\n{len(vertices)} {len(polygons)} 0\n{body}"
    header = (
        f"ply\nformat ascii 1.0\nelement vertex {len(vertices)}\n"
        + lines("xyz", "property double ")
        + f"element face {len(polygons)}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    if name == "text.ply":
        return header + body
    faces = b"".join(struct.pack(f">B{len(p)}i", len(p), *p) for p in polygons)
    header = header.replace("ascii", "binary_big_endian")
    return header.encode() + vertices.astype(">f8").tobytes() + faces


@pytest.mark.parametrize("name", ["a.obj", "a.off", "text.ply", "binary.ply"])
def test_concave_polygons_keep_their_area_and_winding_from_any_corner(read, name):
    rng = np.random.default_rng(0)
    outlines, areas, normals = [], [], []
    for outline, area in OUTLINES:
        for first in range(len(outline)):
            rotation = Rotation.random(random_state=rng)
            flat = np.pad(np.roll(outline, first, axis=0), ((0, 0), (0, 1)))
            outlines.append(rotation.apply(flat) + np.array([5e3, 0, 0]))
            areas.append(area)
            normals.append(rotation.apply([0, 0, 1]))
    vertices, sizes = np.concatenate(outlines), list(map(len, outlines))
    polygons = np.split(np.arange(len(vertices)), np.cumsum(sizes)[:-1])

    shape = read(name, polygon_file(name, vertices, polygons))
    mesh = trimesh.Trimesh(shape.vertices, shape.faces, process=False)
    owners = np.repeat(range(len(sizes)), sizes)[shape.faces[:, 0]]
    np.testing.assert_array_equal(shape.vertices, vertices)
    np.testing.assert_allclose(np.bincount(owners, mesh.area_faces), areas)
    is_solid = mesh.area_faces > 1e-6
    expected = np.array(normals)[owners]
    np.testing.assert_allclose(mesh.face_normals[is_solid], expected[is_solid], atol=1e-6)
    assert (np.diff(owners) >= 0).all()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.off", f"OFF4 2 0\n{SQUARE}3 3 2 1\n4 0 1 2 3 255 0 0\n"),
        ("a.obj", OBJ_SQUARE + "f -1 -2 -3\no b\nf 1/1 2//1 \\\n3/1/1 4\n"),
    ],
)
def test_convex_polygons_become_fans_and_vertices_keep_their_order(read, name, content):
    shape = read(name, content)
    assert shape.vertices.tolist() == CORNERS
    assert shape.faces.tolist() == [[3, 2, 1], [0, 1, 2], [0, 2, 3]]


def test_negative_obj_indices_count_back_from_their_own_line(read):
    shape = read("a.obj", (OBJ_SQUARE + "f -1 -2 -3\n") * 2)
    assert shape.faces.tolist() == [[3, 2, 1], [7, 6, 5]]


UP, SIDE = [0, 0, 1], [0, 1, 0]


@pytest.mark.parametrize(
    ("name", "content", "normals"),
    [
        ("a.off", "NOFF\n1 0 0\n1 2 3 0 0 1\n", [UP]),
        ("a.off", "CNOFF\n1 0 0\n1 2 3 0 0 1 255 0 0 255\n", [UP]),
        ("a.off", "NCOFF\n1 0 0\n1 2 3 255 0 0 255 0 0 6.28\n", [UP]),
        ("a.off", "COFF\n1 0 0\n1 2 3 0 0 1 1\n", None),
        ("a.obj", "vn 0 0 1\nv 1 2 3\n", [UP]),
        ("a.obj", "vn -1.#IND00 -1.#IND00 -1.#IND00\nv 1 2 3\n", None),
        ("a.obj", OBJ_SQUARE + "vn 0 1 0\nvn 0 0 1\nf 1//2 2/7/-2 3//1 4//2", [UP, SIDE, SIDE, UP]),
        ("a.obj", OBJ_SQUARE + "vn 0 1 0\nvn 0 0 1\nf 1//1 2//1 3//1\nf 1//2 3//2 4//2", None),
    ],
)
def test_normals_that_belong_to_vertices(read, name, content, normals):
    found = read(name, content).normals
    assert (None if found is None else found.tolist()) == normals


BOX = trimesh.creation.box((1, 2, 3))
BINARY_STL = BOX.export(file_type="stl")
TEXT_STL = BOX.export(file_type="stl_ascii").strip() + "\n"
STLS = {
    "binary": BINARY_STL,
    "binary that begins with solid": b"solid part\n".ljust(80) + BINARY_STL[80:],
    "bytes after the last facet": BINARY_STL + b"\x07\x01\x02",
    "padding": BINARY_STL.ljust(1024, b"\0"),
    "no count": BINARY_STL[:80] + bytes(4) + BINARY_STL[84:],
    "text": TEXT_STL,
    "capitals and CRLF": TEXT_STL.upper().replace("\n", "\r\n"),
    "one line": " ".join(TEXT_STL.split()),
    "keywords in the name": TEXT_STL.replace("solid", "solid outer vertex 1 2 3 solid facet"),
    "end solid": TEXT_STL.replace("endsolid", "end solid"),
    "decimal commas": TEXT_STL.replace(".", ","),
    "marks at both ends": "\ufeff" + TEXT_STL + "\x1a",
    "two solids of one name": TEXT_STL.replace("endfacet", "endfacet\nendsolid a\nsolid a", 2),
}


@pytest.mark.parametrize("name", STLS)
def test_stl_variants(read, name):
    shape = read("a.stl", STLS[name])
    np.testing.assert_array_equal(shape.vertices[shape.faces], BOX.triangles)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.off", "hello", "does not start with OFF"),
        ("a.off", f"OFF\n4 1 0\n{SQUARE}", "announces 4 vertices and 1 faces"),
        ("a.off", f"OFF\n4 1 0\n{SQUARE}3 0 1 4\n", "not among its 4"),
        ("a.off", f"OFF\n4 1 0\n{SQUARE}4 0 1 2\n", "fewer corners"),
        ("a.obj", "v 0 0 0\nf 1 1\n", "fewer than three corners"),
        ("a.obj", "v 0 0 0\nf 0 1 1\n", "not among"),
        ("a.obj", "nothing", "no points"),
        ("a.off", f"OFF\n90000000 0 0\n{SQUARE}", "cut short"),
        ("a.off", f"OFF\n4 1 0\n{SQUARE}3 0 1", "fewer than 4 numbers"),
        ("a.obj", "v 0 0 0\nv 1 2", "fewer than 3 numbers"),
        ("a.obj", "v 0 0 oops\n", "'oops' where a number must be"),
        ("a.obj", OBJ_SQUARE.encode("utf-16"), "UTF-16"),
        ("a.obj", OBJ_SQUARE + "surf 0 1 0 1 1 2 3 4\n", "spline"),
        ("a.stl", "junk", "no points"),
        ("a.stl", TEXT_STL.encode("utf-16"), "UTF-16"),
        ("a.stl", TEXT_STL + TEXT_STL.partition("endsolid")[0], "cut short"),
        ("a.stl", TEXT_STL + TEXT_STL[:300], "cut short"),
        ("a.stl", TEXT_STL.replace("endloop", "vertex 1 2 3\nendloop", 3), "three vertices"),
        ("a.stl", BINARY_STL[:-1], "cut short"),
        ("a.stl", BINARY_STL[:80] + struct.pack("<I", 30_000_000) + BINARY_STL[84:], "cut short"),
        ("a.stl", BINARY_STL[:80] + struct.pack("<I", 5) + BINARY_STL[84:], "more data"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_or_ambiguous_file_is_named_with_its_cause(refuse, name, content, cause):
    refuse(name, content, cause)
