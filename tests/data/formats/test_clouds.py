"""PCD, NPY, LAS, LAZ and lidar sweeps."""

import io
import struct

import laspy
import numpy as np
import pypcd4
import pytest

from isorobust.data import read_shape

POINTS = np.float32([(0.5, 1, -2), (4, 1.25, 0), (3, 7, 1.5)])
NORMALS = np.float32([(0, 0, 1), (0.6, 0.8, 0), (-1, 0, 0)])
PCD_HEADER = (
    "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 3\nHEIGHT 1\n"
    "VIEWPOINT 0 0 0 1 0 0 0\nPOINTS 3\n"
)
PCD_BODIES = {"ascii": b"0.5 1 -2\n4  1.25\t0 \n\n3 7 1.5", "binary": POINTS.tobytes()}


def pcd(header=PCD_HEADER, encoding="binary", body=None):
    return f"{header}DATA {encoding}\n".encode("latin-1") + (body or PCD_BODIES[encoding])


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd_with_normals_and_without_its_missing_returns(tmp_path, refuse, encoding):
    rows = np.tile(np.insert(np.hstack([NORMALS, POINTS]), 1, np.nan, axis=0), (20, 1))
    fields = ["normal_x", "normal_y", "normal_z", *"xyz"]
    cloud = pypcd4.PointCloud.from_points(rows, fields, [np.float32] * 5 + [np.float64])
    cloud.save(tmp_path / "a.pcd", pypcd4.Encoding(encoding))
    shape, content = read_shape(tmp_path / "a.pcd"), (tmp_path / "a.pcd").read_bytes()
    np.testing.assert_array_equal(shape.vertices, np.tile(POINTS, (20, 1)))
    np.testing.assert_allclose(shape.normals, np.tile(NORMALS, (20, 1)), atol=1e-7)
    refuse("a.pcd", content[:-15], "cut short")
    refuse("a.pcd", content.replace(b"POINTS 80", b"POINTS 30000000"), "cut short")
    refuse("a.pcd", content.replace(b"POINTS 80", b"POINTS 79"), "more (data|numbers)")


@pytest.mark.parametrize("encoding", PCD_BODIES)
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("COUNT 1 1 1\n", ""),
        ("POINTS 3\n", ""),
        ("WIDTH 3\nHEIGHT 1\n", ""),
        ("x y z", "X Y Z"),
        ("VERSION 0.7", "# Höhe, DATA ascii\nVERSION .5"),
        ("FIELDS x y z\nSIZE 4 4 4\nTYPE F F F", "COLUMNS x y z"),
        ("\n", " \r\n"),
    ],
)
def test_pcd_headers(read, encoding, old, new):
    shape = read("a.pcd", pcd(PCD_HEADER.replace(old, new), encoding))
    np.testing.assert_array_equal(shape.vertices, POINTS)


def test_pcd_with_padding_between_fields_and_at_its_end(read):
    header = "FIELDS _ x y z _\nSIZE 1 4 4 4 1\nTYPE U F F F U\nCOUNT 4 1 1 1 8\nPOINTS 3\n"
    body = np.pad(POINTS, ((0, 0), (1, 2)), constant_values=9).tobytes() + bytes(4000)
    np.testing.assert_array_equal(read("a.pcd", pcd(header, body=body)).vertices, POINTS)


def test_pcd_sizes_are_not_trusted(refuse):
    refuse("a.pcd", "junk", "no PCD header")
    refuse("a.pcd", pcd(PCD_HEADER.replace("COUNT 1", "COUNT 90000000")), "cut short")
    header = PCD_HEADER.replace("POINTS 3", "POINTS 30000000")
    body = struct.pack("<II", 20, 12 * 30_000_000) + bytes(20)
    refuse("a.pcd", pcd(header, "binary_compressed", body), "cut short")


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def test_npy(read, refuse):
    shape = read("a.npy", npy(np.hstack([POINTS, NORMALS])))
    np.testing.assert_array_equal(shape.vertices, POINTS)
    np.testing.assert_array_equal(shape.normals, NORMALS)
    assert read("a.npy", npy(np.hstack([POINTS, POINTS]))).normals is None
    shape = read("a.npy", npy(np.rec.fromarrays(POINTS.T[::-1], names="Z,Y,X")))
    np.testing.assert_array_equal(shape.vertices, POINTS)
    refuse("a.npy", npy(np.array([{}])), "pickle")
    refuse("a.npy", npy(np.ones((3, 99))), "transposed")
    refuse("a.npy", npy(np.ones(3)), "N, 3")
    refuse("a.npy", npy(POINTS)[:-1], "cut short")
    refuse("a.npy", npy(POINTS).replace(b"(3, 3), }       ", b"(90000000, 3), }"), "cut short")
    refuse("a.npy", "1 2 3\n", "not an array")


SURVEY = np.random.default_rng(0).integers(0, 10**5, (60_000, 3)) / 1000 + [665_000, 5_648_000, 0]


def las(name, point_format, points=SURVEY[:40], normals=None):
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = [0.001] * 3, [665_000, 5_648_000, 0]
    cloud = laspy.LasData(header)
    cloud.xyz = points
    for axis, values in zip("XYZ", () if normals is None else normals.T, strict=False):
        cloud.add_extra_dim(laspy.ExtraBytesParams(f"Normal{axis}", "f4"))
        cloud[f"Normal{axis}"] = values
    cloud.write(stream := io.BytesIO(), do_compress=name.endswith("z"))
    return stream.getvalue()


def patched(content, offset, value):
    return content[:offset] + struct.pack("<I", value) + content[offset + 4 :]


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize("point_format", [0, 3, 6, 8])
def test_las_keeps_the_millimetres_of_survey_coordinates(read, name, point_format):
    shape = read(name, las(name, point_format, SURVEY))
    np.testing.assert_allclose(shape.vertices, SURVEY, rtol=0, atol=1e-8)
    assert (shape.up_axis, shape.normals, shape.faces) == ("z", None, None)
    shape = read(name, las(name, point_format, SURVEY[:3], NORMALS))
    np.testing.assert_array_equal(shape.normals, NORMALS)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
@pytest.mark.parametrize(("point_format", "count_offset"), [(1, 107), (6, 247)])
def test_las_that_holds_less_than_it_announces(refuse, name, point_format, count_offset):
    content = las(name, point_format)
    for size in (100, 300, len(content) - 30):
        refuse(name, content[:size], "cut short")
    for count in (45, 30_000_000):
        refuse(name, patched(content, count_offset, count), "cut short")
    refuse(name, patched(content, 100, 2**31), "announces more than it holds")
    refuse(name, b"~VERSION INFORMATION\n", "does not start with LASF")


def test_las_that_holds_more_than_it_announces(refuse):
    for name in ("a.las", "a.laz"):
        refuse(name, patched(las(name, 1, SURVEY), 107, 40), "more data")


def test_laz_sizes_that_would_end_the_process_are_refused(refuse):
    content = las("a.laz", 6)
    (points_start,) = struct.unpack_from("<I", content, 96)
    (table_start,) = struct.unpack_from("<q", content, points_start)
    chunk_size = content.index(b"laszip encoded") + 64
    first_layer_size = points_start + 8 + 30 + 4
    for offset in (table_start + 4, chunk_size, first_layer_size):
        refuse("a.laz", patched(content, offset, 2**32 - 2), "chunks is damaged")


def sweep(count, *further):
    rng = np.random.default_rng(0)
    columns = {
        "reflectance": rng.random(count),
        "intensity": rng.integers(0, 256, count),
        "ring": np.arange(count) % 32,
        "zeros": np.zeros(count),
    }
    points = rng.normal(size=(count, 3)) * [20, 20, 1]
    return np.column_stack([points, *(columns[name] for name in further)]).astype("<f4")


@pytest.mark.parametrize("count", [60, 601, 24_000])
@pytest.mark.parametrize(
    "further", [["reflectance"], ["zeros"], ["intensity", "ring"], ["intensity"] * 3], ids=str
)
def test_a_sweep_shows_its_width_even_if_its_size_fits_several(read, count, further):
    rows = sweep(count, *further)
    shape = read("a.bin", rows.tobytes())
    np.testing.assert_array_equal(shape.vertices, rows[:, :3])
    assert shape.up_axis == "z"


@pytest.mark.parametrize(
    "content",
    [
        b"",
        bytes(2400),
        b"These are notes and not points. " * 30,
        np.random.default_rng(0).bytes(2400),
        sweep(600).tobytes(),
        np.abs(sweep(600)).tobytes(),
        np.random.default_rng(0).random(2400, "f4").tobytes(),
        sweep(600, "reflectance").astype("<f8").tobytes(),
        np.arange(2400, dtype="<i4").tobytes(),
        sweep(600, "zeros", "intensity", "zeros", "zeros", "zeros").tobytes(),
    ],
    ids="empty zeros text noise xyz positive-xyz weights doubles labels two-widths".split(),
)
def test_other_bin_files_are_no_sweeps(refuse, content):
    refuse("a.bin", content, "do not show it to be a lidar sweep")


def test_bin_files_with_a_plainer_cause(refuse):
    refuse("a.bin", sweep(601, "reflectance").tobytes()[:-12], "cut short")
    refuse("a.bin", b"CCB2" + bytes(60), "CloudCompare")


def test_a_real_kitti_sweep(real_data):
    path = real_data / "semantickitti" / "000000.bin"
    expected = np.fromfile(path, "<f4").reshape(123_389, 4)[:, :3]
    np.testing.assert_array_equal(read_shape(path).vertices, expected)
