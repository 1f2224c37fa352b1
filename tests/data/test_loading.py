import h5py
import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

from isorobust.data import Dataset, built_in_shapes, catalog, dataset, load_dataset, write_shape


def write_boxes(root, *paths):
    """A box per path, the i-th one i + 1 times as long as wide."""
    for index, path in enumerate(paths):
        box = trimesh.creation.box((index + 1, 1, 1))
        write_shape(root / path, box.vertices + 100, box.faces)


def lengths(data):
    sides = np.ptp(data.clouds, axis=1)
    return np.round(sides[:, 0] / sides[:, 1]).tolist()


@pytest.mark.parametrize(
    "layout", ["{name}/{split}/a.OFF", "{split}/{name}/a.ply", "zip/{name}/{split}/a.obj"]
)
def test_a_folder_per_class(tmp_path, layout):
    places = [("bed", "train"), ("Sofa", "train"), ("chair", "Test"), ("bed", "Test")]
    write_boxes(tmp_path, *(layout.format(name=name, split=split) for name, split in places))
    write_boxes(tmp_path, "__MACOSX/bed/a.off")
    (tmp_path / ".DS_Store").touch()
    data = load_dataset(tmp_path, points=200)
    assert data.class_names == ("Sofa", "bed", "chair")
    assert dict(zip(lengths(data), data.labels, strict=True)) == {3: 2, 4: 1}
    np.testing.assert_allclose(np.linalg.norm(data.clouds, axis=2).max(axis=1), 1, rtol=1e-6)
    assert sorted(lengths(load_dataset(tmp_path, split="train"))) == [1, 2]
    assert len(load_dataset(tmp_path, split="all", classes=["bed"])) == 2
    with pytest.raises(ValueError, match=r"no split 'val'\. Choose from: test, train, all"):
        load_dataset(tmp_path, split="val")
    with pytest.raises(ValueError, match="has no Sofa"):
        load_dataset(tmp_path, classes=["Sofa"])


def test_folders_named_by_number_are_the_labels(tmp_path):
    write_boxes(tmp_path, "2/a.off", "10/a.off")
    data = load_dataset(tmp_path)
    assert dict(zip(lengths(data), data.labels, strict=True)) == {1: 2, 2: 10}


def test_no_file_is_dropped_silently(tmp_path):
    write_boxes(tmp_path, "bed/a.off", "cup/a.off")
    (tmp_path / "bed" / "scan.e57").touch()
    assert "bed/scan.e57" in load_dataset(tmp_path).notes[0].replace("\\", "/")
    (tmp_path / "cup" / "b.off").write_text("OFF\n3 1 0\n0 0 0\n0 0 0\n0 0 0\n3 0 1 2\n")
    with pytest.raises(ValueError, match=r"cup/b\.off: the mesh has no area"):
        load_dataset(tmp_path)
    (tmp_path / "cup" / "b.off").write_text("OFF\n9 9 0\n")
    with pytest.raises(ValueError, match=r"b\.off: its header announces"):
        load_dataset(tmp_path)
    write_boxes(tmp_path, "bed/test/a.off")
    with pytest.raises(ValueError, match="is in no split"):
        load_dataset(tmp_path)


def test_single_files_have_no_labels_and_keep_a_shared_size(tmp_path, x):
    np.savetxt(tmp_path / "a.xyz", x[0])
    np.save(tmp_path / "b.npy", x[1])
    data = load_dataset(tmp_path / "*", normalize=False)
    assert data.labels is None
    np.testing.assert_array_equal(data.clouds, x[:2])
    np.savetxt(tmp_path / "c.csv", x[2, :9], delimiter=",")
    assert load_dataset(tmp_path).clouds.shape == (3, 1024, 3)


def test_sampling_depends_on_the_seed_and_not_on_other_files(tmp_path):
    write_boxes(tmp_path, "a.off", "b.off")
    alone = load_dataset(tmp_path / "b.off").clouds[0]
    np.testing.assert_array_equal(load_dataset(tmp_path).clouds[1], alone)
    assert (load_dataset(tmp_path, seed=1).clouds[1] != alone).any()


@pytest.mark.parametrize(
    "content",
    [
        lambda x, y: {"points": x, "labels": y},
        lambda x, y: {"X": x, "Y": np.eye(3)[y]},
        lambda x, y: {"x_train": x[:2], "y_train": y[:2], "x_test": x, "y_test": y[:, None]},
        lambda x, y: {"data": x, "label": np.array(["a", "b", "c"])[y]},
        lambda x, y: {"points": np.round(x * 1e4).astype("int16"), "scale": 1e-4, "labels": y},
        lambda x, y: {"arr_0": x, "arr_1": y},
    ],
)
def test_npz(tmp_path, x, y, content):
    np.savez(tmp_path / "data.npz", **content(x, y))
    data = load_dataset(tmp_path / "data.npz")
    np.testing.assert_allclose(data.clouds, x, atol=1e-4)
    np.testing.assert_array_equal(data.labels, y)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda x, y: {"shapes": x}, "holds shapes, and none of points"),
        (lambda x, y: {"points": x.mT}, "channels first"),
        (lambda x, y: {"points": x[0]}, r"not numbers \(B, N, 3\)"),
        (lambda x, y: {"points": x.astype(object)}, "pickle"),
        (lambda x, y: {"points": x, "labels": y[1:]}, "10 clouds"),
        (lambda x, y: {"points": x, "labels": y, "class_names": ["a"]}, "out of range"),
        (lambda x, y: {"points": x * np.nan}, "cloud 0: .*NaN"),
        (lambda x, y: {"points": x[:0]}, "no shapes"),
    ],
)
def test_a_wrong_npz_is_named(tmp_path, x, y, content, cause):
    np.savez(tmp_path / "data.npz", **content(x, y))
    with pytest.raises(ValueError, match=cause):
        load_dataset(tmp_path / "data.npz")


def test_hdf5_shards_of_a_y_up_release_are_matched_to_the_model(tmp_path, x, y):
    for name, rows in {"test0": slice(4), "test1": slice(4, 10), "train0": slice(1)}.items():
        with h5py.File(tmp_path / f"ply_data_{name}.h5", "w") as file:
            file.update(data=x[rows][..., [0, 2, 1]], label=y[rows, None].astype("uint8"))
    (tmp_path / "shape_names.txt").write_text("Night Stand\nbed\ncup\n")
    data = load_dataset(tmp_path, points=20).matched(catalog.MODELNET40, "z")
    np.testing.assert_array_equal(data.clouds, x[:, :20])
    np.testing.assert_array_equal(data.labels, np.array([23, 2, 10])[y])
    assert len(load_dataset(tmp_path / "ply_data_t*0.h5", split="all")) == 5
    with pytest.raises(ValueError, match="no class named Night Stand, cup"):
        load_dataset(tmp_path).matched(["bed"], None)


def test_large_data_lives_on_disk_and_streams(tmp_path, x, y, monkeypatch):
    monkeypatch.setattr(dataset, "MEMORY_LIMIT", 100)
    np.savez(tmp_path / "data.npz", points=x, labels=y)
    data = load_dataset(tmp_path / "data.npz")
    assert isinstance(data.clouds, np.memmap)
    clouds, labels = zip(*data.as_tf_dataset(4).as_numpy_iterator(), strict=True)
    np.testing.assert_array_equal(np.concatenate(clouds), x)
    np.testing.assert_array_equal(np.concatenate(labels), y)
    shuffled = next(iter(Dataset(x).as_tf_dataset(10, shuffle=True))).numpy()
    assert (shuffled != x).any()
    np.testing.assert_array_equal(np.sort(shuffled, axis=0), np.sort(x, axis=0))


def test_a_missing_source_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no file or folder"):
        load_dataset(tmp_path / "absent.npz")
    with pytest.raises(FileNotFoundError, match="datasets are modelnet40"):
        load_dataset("modelnet41")
    with pytest.raises(ValueError, match="holds no shapes"):
        load_dataset(tmp_path)


def test_built_in_shapes_are_seeded_and_normalised():
    shapes = built_in_shapes(12, points=100)
    np.testing.assert_array_equal(shapes.clouds[:3], built_in_shapes(3, points=100).clouds)
    np.testing.assert_allclose(shapes.clouds.mean(axis=1), 0, atol=1e-6)
    assert len(set(shapes.labels)) == 10


def test_real_meshes_and_a_real_shard_agree_with_the_real_test_split(real_data):
    whole = load_dataset(real_data / "modelnet40_test.npz")
    shard = load_dataset(real_data / "formats" / "made_ply_data_test0.h5", up_axis="y")
    meshes = load_dataset(real_data / "modelnet_raw_sample").matched(whole.class_names, "z")
    assert (len(shard), len(meshes), meshes.up_axis) == (8, 10, "z")
    for cloud, label, name in zip(meshes.clouds, meshes.labels, meshes.names, strict=True):
        row = whole.names.index(name.split("/")[-1].removesuffix(".off"))
        assert whole.labels[row] == label
        assert KDTree(whole.clouds[row]).query(cloud)[0].mean() < 0.06
