import json
import struct

import numpy as np
import pypcd4
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from isorobust.data import files, read_shape, write_shape

POINTS = [[0.5, -1.25, 3.0], [665187.522077, 5648349.895035, 0.001], [-7.5, 8.25, 9.75]]


def table(row, top="", bottom="", decimal="."):
    rows = (
        row.format(*(str(v).replace(".", decimal) for v in p), i=i) for i, p in enumerate(POINTS)
    )
    return top + "\n".join(rows) + bottom


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_shape(tmp_path / name)

    return read


TABLES = {
    "spaces": table("  {}   {} {} "),
    "tabs, CRLF": table("{}\t{}\t{}\r"),
    "commas and spaces": table("{}, {}, {}"),
    "decimal commas": table("{};{};{}", decimal=","),
    "decimal commas, tabs": table("{}\t{}\t{}", decimal=","),
    "decimal commas, spaces": table("{} {} {}", decimal=","),
    "quoted decimal commas": table('"{}","{}","{}"', decimal=","),
    "byte-order mark": table("{},{},{}", "\ufeff"),
    "header": table("{},{},{}", '"X (m)","Y (m)","Z (m)"\n'),
    "reordered": table("1;{2};{0};{1}", "Intensity;Z;X;Y\n"),
    "normals first": table("0 0 1 {} {} {}", "# nx ny nz x y z\n"),
    "CloudCompare": table("{} {} {} 1 2 3", "//X Y Z R G B\n3\n"),
    "title": table("{},{},{}", "Scan of 2 chairs,,\n,,\nx,y,z\n"),
    "title with numbers": table("{} {} {}", "Scanned 2024 01 02 at 9\n"),
    "count": table("{} {} {} 10 66 50 83", "3\n"),
    "index": table("{i} {} {} {}"),
    "pandas index": table("{i},{},{},{}", ",x,y,z\n"),
    "pandas unnamed": table("{i},{},{},{}", ",0,1,2\n"),
    "R row names": table('"{i}" {} {} {}', '"x" "y" "z"\n'),
    "named points": table("P{i};{};{};{};corner of wall"),
    "colours": table("{},{},{},255,0,0"),
    "empty rows": table("{};{};{};\n;;;\n", "\n\n", "\n \n"),
    "comments": table("{} {} {} # seen", "# one\n"),
    "Latin-1 title": table("{} {} {}", "Höhe\n").encode("latin-1"),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_as_people_save_it_gives_the_clean_points(read, name):
    shape = read("cloud.CSV", TABLES[name])
    assert shape.vertices.tolist() == POINTS
    assert shape.faces is None


PLY = "ply\nformat {} 1.0\nelement vertex 4\n" + "".join(f"property float {a}\n" for a in "xyz")
PLY_FACES = "element face 2\nproperty list uchar int vertex_indices\nend_header\n"
SQUARE = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n"
MIXED_PLY = (PLY.format("binary_little_endian") + PLY_FACES).encode() + struct.pack(
    "<12fB3iB4i", *map(float, SQUARE.split()), 3, 3, 2, 1, 4, 0, 1, 2, 3
)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.off", f"OFF4 2 0\n{SQUARE}3 3 2 1\n4 0 1 2 3 255 0 0\n"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nf -1 -2 -3\no b\nf 1/1 2//1 \\\n3/1/1 4\n"),
        ("a.ply", PLY.format("ascii") + PLY_FACES + SQUARE + "\n3 3 2 1\n4 0 1 2 3\n"),
        ("a.PLY", MIXED_PLY),
    ],
)
def test_polygons_become_fans_and_vertices_keep_their_order(read, name, content):
    shape = read(name, content)
    assert shape.vertices.ravel().tolist() == list(map(float, SQUARE.split()))
    assert sorted(map(sorted, shape.faces.tolist())) == [[0, 1, 2], [0, 2, 3], [1, 2, 3]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xyz", "", "no row with three plain numbers"),
        ("a.xyz", "1 2\n3 4\n", "no row with three plain numbers"),
        ("a.xyz", "1 2 3\n4 5\n", "line 2"),
        ("a.csv", "1.5,,3\n4,5,6\n", "line 1 .* bad value"),
        ("a.csv", "x,y,z\nn/a,2,3\n4,5,6\n", "line 2 .* bad value"),
        ("a.csv", "1,2,3\n4,n/a,6\n", "line 2 has 'n/a'"),
        ("a.csv", "1,2,3\n4,nan,6\n", "point 2 is NaN"),
        ("a.csv", "x,y,z\n1,5,2,5,3,5\n", "names 3 columns"),
        ("a.csv", "1,05,2,5,3,5\n", "both decimals and columns"),
        ("a.csv", "1.234;2,5;3\n", "thousands"),
        ("a.csv", "a,b,c,d\n1.5,2,3,4\n", "which columns"),
        ("a.csv", "101,1.5,2.5,3.5\n105,1.5,2.5,3.5\n107,1.5,2.5,3.5\n", "point numbers or x"),
        ("a.csv", table("{},{},{}", "0,1,2\n"), "header or a point"),
        ("a.csv", "1,2,3\n#DIV/0!,5,6\n", "line 2 holds the spreadsheet error"),
        ("a.pts", "5\n1 2 3\n", "announces 5 points"),
        ("a.txt", "1 2 3".encode("utf-16"), "UTF-16"),
        ("a.off", "hello", "does not start with OFF"),
        ("a.off", f"OFF\n4 1 0\n{SQUARE}", "announces 4 vertices and 1 faces"),
        ("a.off", f"OFF\n4 1 0\n{SQUARE}3 0 1 4\n", "not among its 4"),
        ("a.off", f"OFF\n4 1 0\n{SQUARE}4 0 1 2\n", "fewer corners"),
        ("a.obj", "v 0 0 0\nf 1 1\n", "fewer than three corners"),
        ("a.obj", "v 0 0 0\nf 0 1 1\n", "not among"),
        ("a.obj", "nothing", "no points"),
        ("a.ply", PLY.format("ascii") + "end_header\n0 0 0\n", "fewer vertices"),
        ("a.ply", MIXED_PLY[:-17], ""),
        ("a.ply", "junk", ""),
        ("a.stl", "junk", "no points"),
        ("a.pcd", "junk", ""),
        ("a.e57", "", "known endings"),
    ],
)
def test_a_broken_or_ambiguous_file_is_named_with_its_cause(read, name, content, cause):
    with pytest.raises(ValueError, match=f"Cannot read .*{name}: .*({cause})"):
        read(name, content)


def test_npy(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.hstack([POINTS, POINTS]))
    assert read_shape(path).vertices.tolist() == POINTS
    np.save(path, np.rec.fromarrays(np.transpose(POINTS)[::-1], names="Z,Y,X"))
    assert read_shape(path).vertices.tolist() == POINTS
    for array, cause in (
        (np.array([{}]), "pickle"),
        (np.ones((3, 99)), "transposed"),
        (np.ones(3), "N, 3"),
    ):
        np.save(path, array)
        with pytest.raises(ValueError, match=cause):
            read_shape(path)


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd_without_its_missing_returns(tmp_path, encoding):
    points = np.float32([(1, 2, 3), (np.nan,) * 3, (4, 5, 6)] * 20)
    pypcd4.PointCloud.from_xyz_points(points).save(tmp_path / "a.pcd", pypcd4.Encoding(encoding))
    if encoding == "ascii":
        (tmp_path / "a.pcd").write_text((tmp_path / "a.pcd").read_text().replace("\n", " \n"))
    assert read_shape(tmp_path / "a.pcd").vertices.tolist() == [[1, 2, 3], [4, 5, 6]] * 20


def test_an_oversized_file_is_refused_unread(read, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 4)
    with pytest.raises(ValueError, match="limit"):
        read("a.xyz", "1 2 3\n")


@pytest.mark.parametrize("suffix", ["ply", "obj", "off"])
@given(arrays(float, (4, 3), elements=st.floats(-1e7, 1e7)), st.booleans())
def test_written_shapes_keep_every_digit_and_open_in_trimesh(
    tmp_path_factory, suffix, points, is_mesh
):
    path = tmp_path_factory.mktemp("written") / f"shape.{suffix}"
    faces = [[0, 1, 2], [3, 2, 1]] if is_mesh else None
    write_shape(path, points, faces)
    for shape in read_shape(path), trimesh.load(path, process=False):
        np.testing.assert_array_equal(shape.vertices, points)
        assert not is_mesh or shape.faces.tolist() == faces


def test_what_cannot_be_written_is_refused(tmp_path):
    with pytest.raises(ValueError, match="ending must be"):
        write_shape(tmp_path / "a.stl", POINTS)
    with pytest.raises(ValueError, match=r"must be \(N, 3\)"):
        write_shape(tmp_path / "a.ply", [POINTS])
    assert not list(tmp_path.iterdir())


def test_every_real_file_matches_its_manifest(real_data):
    manifest = json.loads((real_data / "formats" / "manifest.json").read_text())
    entries = [entry for entry in manifest if not entry["file"].endswith(".h5")]
    assert len(entries) == 34
    for entry in entries:
        shape = read_shape(real_data / "formats" / entry["file"])
        found = {
            "file": entry["file"],
            "vertices": len(shape.vertices),
            "unique_vertices": len(np.unique(shape.vertices, axis=0)),
            "triangles": 0 if shape.faces is None else len(shape.faces),
            "bbox_min": pytest.approx(shape.vertices.min(axis=0).tolist(), abs=1e-5),
            "bbox_max": pytest.approx(shape.vertices.max(axis=0).tolist(), abs=1e-5),
        }
        assert found == {key: entry[key] for key in found}
