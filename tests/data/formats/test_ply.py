import struct

import numpy as np
import pytest
import trimesh

POINTS = np.float32([(0.5, 1, -2), (4, 1.25, 0), (3, 7, 1.5), (-1, 6, 2), (2, 2, 9)])
XYZ = "property float x\nproperty float y\nproperty float z\n"
LIST = "property list uchar int vertex_indices\n"
ENCODINGS = {"ascii": None, "binary_little_endian": "<", "binary_big_endian": ">"}
VERTICES = [("3f", *point) for point in POINTS.tolist()]


def ply(header, records, encoding="binary_little_endian"):
    """Each record is its layout for `struct`, then its values."""
    order = ENCODINGS[encoding]
    body = (struct.pack(order + layout, *values) for layout, *values in records)
    if not order:
        body = (" ".join(map(str, values)).encode() + b"\n" for _, *values in records)
    return f"ply\nformat {encoding} 1.0\n{header}end_header\n".encode("latin-1") + b"".join(body)


CLOUD = ply(f"element vertex 5\n{XYZ}", VERTICES)
TEXT = ply(f"element vertex 5\n{XYZ}", VERTICES, "ascii")
VARIANTS = {
    "Latin-1 comment": CLOUD.replace(b"element", b"comment \xa9 \x85element a 1\nelement"),
    "keywords in a comment": CLOUD.replace(b"element", b"comment end_header ascii\nelement"),
    "CRLF header": CLOUD.replace(b"\n", b"\r\n"),
    "a line end after the data": CLOUD + b"\r\n",
    "stray bytes": CLOUD + b"\x07\x01",
    "sized types": CLOUD.replace(b"float", b"float32"),
    "capitals": TEXT.upper(),
    "CR": TEXT.replace(b"\n", b"\r"),
    "byte-order mark": b"\xef\xbb\xbf" + TEXT,
    "blank lines and tabs": TEXT.replace(b"\n", b" \n\n").replace(b" ", b"\t"),
    "no last line end": TEXT.rstrip(),
    "an empty face element": CLOUD.replace(b"end_h", f"element face 0\n{LIST}end_h".encode()),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_headers_and_endings(read, name):
    shape = read("a.ply", VARIANTS[name])
    np.testing.assert_array_equal(shape.vertices, POINTS)
    assert shape.faces is None


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_organised_scan_as_pcl_writes_it(read, encoding):
    header = (
        f"element vertex 6\nproperty list uint float histogram\n{XYZ}"
        + "".join(f"property float n{axis}\n" for axis in "xyz")
        + "element face 0\nelement camera 1\nproperty float focal\nproperty int viewportx\n"
    )
    points = np.insert(POINTS, 2, np.nan, axis=0).tolist()
    normals = [(np.nan,) * 3] + [(0, 1, 0)] * 5
    records = [("I8f", 2, 7, 7, *p, *n) for p, n in zip(points, normals, strict=True)]
    shape = read("a.ply", ply(header, [*records, ("fi", 1, 6)], encoding))
    np.testing.assert_array_equal(shape.vertices, POINTS)
    assert shape.normals.tolist() == [[0, 0, 0]] + [[0, 1, 0]] * 4
    assert shape.faces is None


def test_the_doubles_that_pcl_declares_as_floats(read):
    header = "comment PCL generated\nelement vertex 5\n" + XYZ.replace("float", "double")
    header += XYZ.replace("float ", "float n")
    shape = read("a.ply", ply(header, [("6d", *point, 0.6, 0, 0.8) for point in POINTS]))
    np.testing.assert_array_equal(shape.vertices, POINTS)
    assert shape.normals.tolist() == [[0.6, 0, 0.8]] * 5


@pytest.mark.parametrize(("stored", "read_as"), [((0, 3, 4), [[0, 0.6, 0.8]]), ((0, 0, 0), None)])
def test_normals_get_unit_length_and_placeholders_are_none(read, stored, read_as):
    header = f"element vertex 1\n{XYZ}" + XYZ.replace("float ", "float n")
    normals = read("a.ply", ply(header, [("6f", 1, 2, 3, *stored)])).normals
    assert (None if normals is None else normals.tolist()) == read_as


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_strips_alternate_and_restart(read, encoding):
    header = f"element vertex 5\n{XYZ}element tristrips 2\nproperty list int int vertex_indices\n"
    strips = [("10i", 9, 0, 1, 2, 3, 4, -1, 4, 0, 2), ("6i", 5, 3, 3, 1, 4, -1)]
    faces = read("a.ply", ply(header, VERTICES + strips, encoding)).faces
    assert faces.tolist() == [[0, 1, 2], [2, 1, 3], [2, 3, 4], [4, 0, 2], [1, 3, 4]]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_mixed_faces_among_other_properties_and_before_their_vertices(read, encoding):
    header = "element face 2\nproperty short flags\nproperty list uchar float texcoord\n"
    header += f"{LIST}property uchar red\nelement vertex 5\n{XYZ}"
    # Both records have the same size, though their lists differ.
    faces = [("hB2fB3iB", 1, 2, 0.5, 0.5, 3, 4, 1, 0, 9), ("hBfB4iB", 1, 1, 0.5, 4, 0, 1, 2, 3, 9)]
    shape = read("a.ply", ply(header, faces + VERTICES, encoding))
    np.testing.assert_array_equal(shape.vertices, POINTS)
    assert shape.faces.tolist() == [[4, 1, 0], [0, 1, 2], [0, 2, 3]]


def test_faces_keep_their_points_when_missing_returns_go(read, refuse):
    header = f"element vertex 6\n{XYZ}element face 1\n{LIST}"
    vertices = [("3f", *[np.nan] * 3), *VERTICES]
    shape = read("a.ply", ply(header, [*vertices, ("B3i", 3, 1, 2, 5)]))
    np.testing.assert_array_equal(shape.vertices[shape.faces[0]], POINTS[[0, 1, 4]])
    refuse("a.ply", ply(header, [*vertices, ("B3i", 3, 0, 2, 5)]), "point 1, which is NaN")


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_a_mesh_that_trimesh_wrote(read, encoding):
    mesh = trimesh.creation.icosphere(4)
    shape = read("a.ply", mesh.export(file_type="ply", encoding=encoding, vertex_normal=True))
    np.testing.assert_allclose(shape.vertices, mesh.vertices, atol=1e-7)
    np.testing.assert_allclose(shape.normals, mesh.vertex_normals, atol=1e-7)
    np.testing.assert_array_equal(shape.faces, mesh.faces)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("last", [("B3i", 3, 0, 1, 2), ("B4i", 4, 0, 1, 2, 3)])
def test_a_mesh_cut_anywhere_is_refused(read, encoding, last):
    header = f"element vertex 5\n{XYZ}element face 2\n{LIST}"
    whole = ply(header, [*VERTICES, ("B3i", 3, 4, 1, 0), last], encoding)
    for size in range(4, len(whole) - (encoding == "ascii")):
        with pytest.raises(ValueError, match=r"cut short|'-' where a number"):
            read("a.ply", whole[:size])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.ply", "junk", "does not start with"),
        (
            "a.ply",
            CLOUD.replace(b"vertex 5", b"vertex 30000000"),
            "fewer vertices than the 30000000",
        ),
        (
            "a.ply",
            TEXT.replace(b"vertex 5", b"vertex 30000000"),
            "fewer vertices than the 30000000",
        ),
        ("a.ply", CLOUD.replace(b"vertex 5", b"vertex 4"), "more data"),
        ("a.ply", TEXT.replace(b"vertex 5", b"vertex 4"), "more numbers"),
        ("a.ply", CLOUD.replace(b"float z", b"real z"), "'property real z' is not valid"),
        ("a.ply", CLOUD.replace(b"float z", b"uint packed"), "no x, y and z, only x, y, packed"),
        ("a.ply", TEXT.replace(b"1.25", b"n/a"), "'n/a' where a number"),
        ("a.ply", TEXT.decode().encode("utf-16"), "UTF-16"),
        (
            "a.ply",
            ply(
                f"element vertex 5\n{XYZ}element face 1\n" + LIST.replace("uchar", "uint"),
                [*VERTICES, ("I3i", 2**31, 0, 1, 2)],
            ),
            "fewer faces",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_or_ambiguous_file_is_named_with_its_cause(refuse, name, content, cause):
    refuse(name, content, cause)
