"""What loading and matching do to coordinates: axes, normals, padding and precision."""

import h5py
import laspy
import numpy as np
import pytest
import trimesh

from isorobust.data import Dataset, load_dataset, write_shape
from isorobust.geometry.sampling import to_unit_sphere


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def padded(clouds, rows):
    return np.pad(clouds, [(0, 0), (0, rows), (0, 0)])


def saved(path, **arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (("y", False), ("z", False), [1, -3, 2]),
        (("z", False), ("y", False), [1, 3, -2]),
        (("y", True), ("z", False), [1, 3, 2]),
        (("z", False), ("y", True), [1, 3, 2]),
        (("y", False), ("y", True), [1, 2, -3]),
        (("y", True), ("y", True), None),
        (("y", True), ("y", False), None),
        ((None, False), ("y", True), None),
        (("y", True), (None, False), None),
    ],
)
def test_only_a_mirror_image_is_mirrored(ours, theirs, expected):
    data = Dataset(np.array([[[1.0, 2, 3]]]), up_axis=ours[0], mirrored=ours[1])
    matched = data.matched(None, theirs[0], mirrored=theirs[1])
    matrix = data.axis_change_to(*theirs)
    assert matched.clouds[0, 0].tolist() == (expected or [1, 2, 3])
    assert (None if matrix is None else (matrix @ [1, 2, 3]).tolist()) == expected
    assert matched.axis_change_to(*theirs) is None


def test_normals_change_axes_with_the_points_and_colours_do_not():
    data = Dataset(np.array([[[1, 2, 3, 0, 0.6, 0.8]]]), up_axis="y")
    assert data.matched(None, "z").clouds[0, 0, 3:].tolist() == [0, -0.8, 0.6]
    assert data.matched(None, "z", normals=False).clouds[0, 0, 3:].tolist() == [0, 0.6, 0.8]
    colours = Dataset(np.array([[[1, 2, 3, 10, 20, 30]]]), up_axis="y")
    assert colours.matched(None, "z").clouds[0, 0, 3:].tolist() == [10, 20, 30]


def test_the_format_of_a_file_may_give_its_upright_axis(tmp_path, x):
    trimesh.creation.box((1, 5, 2)).export(tmp_path / "a.glb")
    data = load_dataset(tmp_path, normalize=False).matched(None, "z")
    np.testing.assert_allclose(np.ptp(data.clouds[0], axis=0), [1, 2, 5])
    scan = laspy.create()
    scan.x, scan.y, scan.z = x[0].T
    scan.write(tmp_path / "b.las")
    with pytest.raises(ValueError, match=r"a\.glb is y up and b\.las is z up"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, up_axis="z").up_axis == "z"


@pytest.mark.parametrize(("name", "key"), [("a.npz", "normals"), ("a.h5", "normal")])
def test_arrays_give_their_normals_when_asked(name, key, tmp_path, x):
    path = saved(tmp_path / name, data=x, **{key: unit(x)})
    assert load_dataset(path).clouds.shape == x.shape
    clouds = load_dataset(path, normals=True, points=9).clouds
    np.testing.assert_allclose(clouds[..., 3:], unit(clouds[..., :3]), atol=1e-6)
    saved(path, data=x, **{key: np.round(127 * unit(x)).astype("int8")})
    np.testing.assert_allclose(load_dataset(path, normals=True).clouds[..., 3:], unit(x), atol=0.01)
    with pytest.raises(ValueError, match="cloud 0: normals were asked for, and it has none"):
        load_dataset(saved(path, data=x), normals=True)
    with pytest.raises(ValueError, match=f"{name}: its normals are"):
        load_dataset(saved(path, data=x, **{key: x[:, 1:]}), normals=True)


def test_loose_files_give_stored_normals_and_meshes_those_of_their_faces(tmp_path, x):
    cloud = np.hstack([x[0], unit(x[0])])
    np.savetxt(tmp_path / "a.csv", cloud, delimiter=",", header="x,y,z,nx,ny,nz", comments="")
    np.testing.assert_allclose(
        load_dataset(tmp_path / "a.csv", normals=True).clouds[0, :, 3:], cloud[:, 3:], atol=1e-6
    )
    cube = trimesh.creation.box((2, 2, 2))
    write_shape(tmp_path / "b.off", cube.vertices, cube.faces)
    (cloud,) = load_dataset(tmp_path / "b.off", normals=True, normalize=False).clouds
    np.testing.assert_allclose(cloud[:, 3:], np.trunc(cloud[:, :3] * (1 + 1e-9)))


def test_padding_is_left_at_the_origin_and_out_of_the_normalisation(tmp_path, x):
    x = x + np.float32(5)
    data = load_dataset(saved(tmp_path / "a.npz", points=padded(x, 30)), normalize=True)
    centred = x - x.mean(axis=1, keepdims=True)
    radii = np.linalg.norm(centred, axis=2).max(axis=1)
    expected = padded(centred / radii[:, None, None], 30)
    np.testing.assert_allclose(data.clouds, expected, atol=1e-5)
    np.testing.assert_allclose(to_unit_sphere(padded(x, 30)), expected, atol=1e-5)
    assert not data.clouds[:, -30:].any()
    np.testing.assert_allclose(data.normalization[:, 3], radii, rtol=1e-5)


@pytest.mark.parametrize("points", [5, 20, 100])
def test_padding_is_never_drawn(points, tmp_path, x):
    path = saved(tmp_path / "a.npz", points=padded(x[:, :10], 30))
    assert load_dataset(path, points=points).clouds.any(axis=2).all()


def test_real_points_at_the_origin_are_not_padding(tmp_path):
    corners = np.array([[0, 0, 0], [2, 0, 0], [0, 2, 0], [0, 0, 2], [0, 0, 0]])
    write_shape(tmp_path / "mesh.off", corners, [[0, 1, 2], [4, 2, 3]])
    assert load_dataset(tmp_path / "mesh.off", meshes=True).clouds[0].any(axis=1).all()
    write_shape(tmp_path / "cloud.off", corners[:4])
    assert load_dataset(tmp_path / "cloud.off", points=12).clouds.any(axis=2).all()


def test_the_normalisation_leads_back_to_the_stored_units_in_either_axes(tmp_path, x):
    survey = x.astype(float) + np.array([5e5, 4e6, 300])
    path = saved(tmp_path / "a.npz", points=survey, up_axis="y")
    assert load_dataset(path).normalization is None
    for up_axis in "y", "z":
        data = load_dataset(path, normalize=True).matched(None, up_axis)
        spheres = data.normalization[:, None]
        stored = load_dataset(path).matched(None, up_axis).clouds
        restored = data.clouds * spheres[..., 3:] + spheres[..., :3]
        np.testing.assert_allclose(restored, stored, atol=1e-6, rtol=0)


def test_float64_keeps_its_detail(tmp_path, x):
    survey = x.astype(float) + 4e6
    np.save(tmp_path / "a.npy", survey)
    for path in saved(tmp_path / "a.npz", points=survey), tmp_path / "a.npy":
        np.testing.assert_array_equal(load_dataset(path).clouds, survey)
    shards = [saved(tmp_path / "0.h5", data=x), saved(tmp_path / "1.h5", data=survey)]
    np.testing.assert_array_equal(load_dataset(shards).clouds[len(x) :], survey)
    millimetres = np.round(survey * 1000).astype("int64")
    data = load_dataset(saved(tmp_path / "a.npz", points=millimetres, scale=0.001))
    np.testing.assert_allclose(data.clouds, survey, atol=0.001, rtol=0)


@pytest.mark.parametrize("name", ["a.npz", "a.h5"])
@pytest.mark.parametrize("shape", [(10,), (10, 1), (10, 1, 1), (10, 3)])
def test_each_cloud_may_have_its_own_scale(name, shape, tmp_path, x):
    scale = np.random.default_rng(0).uniform(1e-4, 1e-3, shape)
    packed = np.round(x / scale.reshape(10, 1, -1)).astype("int16")
    data = load_dataset(saved(tmp_path / name, points=packed, scale=scale))
    np.testing.assert_allclose(data.clouds, x, atol=1e-3)


def test_a_scale_that_cannot_be_applied_is_not_passed_over_silently(tmp_path, x):
    with pytest.raises(ValueError, match=r"a\.npz: its scale is \(2,\)"):
        load_dataset(saved(tmp_path / "a.npz", points=x.astype("int8"), scale=[1, 2]))
    data = load_dataset(saved(tmp_path / "a.npz", points=x, scale=2.0))
    np.testing.assert_array_equal(data.clouds, x)
    assert "scale was not applied" in data.notes[0]
