import json

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from isorobust.data import files, read_shape, read_spectrum, write_shape

POINTS = [[0.5, -1.25, 3.0], [665187.522077, 5648349.895035, 0.001], [-7.5, 8.25, 9.75]]


def test_an_unknown_ending_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"a\.e57: the known endings are .*\.laz"):
        read_shape(tmp_path / "a.e57")


def test_an_oversized_file_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 4)
    (tmp_path / "a.xyz").write_text("1 2 3\n")
    with pytest.raises(ValueError, match="limit"):
        read_shape(tmp_path / "a.xyz")


def test_too_little_memory_is_not_called_damage(tmp_path, monkeypatch):
    monkeypatch.setitem(files.READERS, ".xyz", lambda path: np.empty(2**60, np.uint8))
    (tmp_path / "a.xyz").touch()
    with pytest.raises(MemoryError, match=r"too little memory to read .*a\.xyz"):
        read_shape(tmp_path / "a.xyz")


def test_a_spectrum_beside_remarks(tmp_path):
    path = tmp_path / "values.csv"
    path.write_text("index,value,remark\n1,1.5,simple\n2,2.25,double\n3,2.25,\n")
    assert read_spectrum(path).tolist() == [1.5, 2.25, 2.25]
    for text, cause in (("1,simple\n2,double\n", "only row numbers"), ("n/a\n2.5\n", "line 1")):
        path.write_text(text)
        with pytest.raises(ValueError, match=cause):
            read_spectrum(path)


@pytest.mark.parametrize("suffix", ["ply", "obj", "off"])
@given(arrays(float, (4, 3), elements=st.floats(-1e7, 1e7)), st.booleans(), st.booleans())
def test_written_shapes_keep_every_digit_and_open_in_trimesh(
    tmp_path_factory, suffix, points, is_mesh, has_normals
):
    path = tmp_path_factory.mktemp("written") / f"shape.{suffix}"
    faces = [[0, 1, 2], [3, 2, 1]] if is_mesh else None
    normals = [[0.6, 0, 0.8], [0, 1, 0], [0, 0, -1], [1 / 3, 2 / 3, 2 / 3]] if has_normals else None
    write_shape(path, points, faces, normals=normals)
    np.testing.assert_array_equal(read_shape(path).normals, normals)
    for shape in read_shape(path), trimesh.load(path, process=False):
        np.testing.assert_array_equal(shape.vertices, points)
        assert not is_mesh or shape.faces.tolist() == faces


def test_what_cannot_be_written_is_refused(tmp_path):
    with pytest.raises(ValueError, match="ending must be"):
        write_shape(tmp_path / "a.stl", POINTS)
    with pytest.raises(ValueError, match=r"must be \(N, 3\)"):
        write_shape(tmp_path / "a.ply", [POINTS])
    with pytest.raises(ValueError, match="normals must be"):
        write_shape(tmp_path / "a.ply", POINTS, normals=[[0, 0, 1]])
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
