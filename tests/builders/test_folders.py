"""A release's folder is recognised, and read as its builder reads it."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from isorobust.data import catalog, load_dataset
from tests.builders.copies import DUMMY, build

SHAPENET = "shapenetcore_partanno_segmentation_benchmark_v0"
RESAMPLED = "modelnet40_normal_resampled"
FURNITURE, BAGS, SCANS = ["bed", "night_stand"], ["bag", "bag"], ["bag", "bin"]
# The files, the classes of the test split, the upright axis, and whether mirrored and with normals.
RELEASES = {
    "modelnet40/raw": ("ModelNet40", FURNITURE, "z", False, True),
    "modelnet40/hdf5": ("modelnet40_ply_hdf5_2048", FURNITURE, "y", True, True),
    "modelnet40/resampled": (RESAMPLED, FURNITURE, "y", True, True),
    "modelnet10/raw": ("ModelNet10", FURNITURE, "z", False, True),
    "modelnet10/resampled": (RESAMPLED, FURNITURE, "y", True, True),
    "shapenetpart/normal": (f"{SHAPENET}_normal", BAGS, "y", False, True),
    "shapenetpart/points": (SHAPENET, BAGS, "y", False, False),
    "shapenetpart/hdf5": ("hdf5_data", BAGS, "y", False, False),
    "scanobjectnn/background": ("h5_files/main_split/*dataset.h5", SCANS, "y", False, False),
    "scanobjectnn/object_only": ("h5_files/main_split_nobg", SCANS, "y", False, False),
    "scanobjectnn/hardest": ("h5_files/main_split/*75.h5", SCANS, "y", False, False),
}


def copy_of(name):
    return DUMMY[name.partition("/")[0]] / RELEASES[name][0]


def classes(data):
    return sorted(data.class_names[label] for label in data.labels)


@pytest.mark.parametrize("name", RELEASES)
def test_the_folder_and_the_builder_give_the_same(name):
    _, test_classes, up_axis, mirrored, normals = RELEASES[name]
    builder = build(name, DUMMY[name.partition("/")[0]])
    for split, count in {
        "train": 3,
        "test": 2,
        "all": builder.info.splits.total_num_examples,
    }.items():
        options = {"split": split, "normals": normals, "points": 2048 if "raw" in name else 5}
        folder, built = load_dataset(copy_of(name), **options), load_dataset(name, **options)
        ours, theirs = (np.argsort([Path(n).stem for n in d.names]) for d in (folder, built))
        assert folder.clouds.shape == (count, options["points"], 6 if normals else 3)
        np.testing.assert_array_equal(folder.clouds[ours], built.clouds[theirs])
        np.testing.assert_array_equal(folder.labels[ours], built.labels[theirs])
        assert folder.class_names == built.class_names
        for data in folder, built:
            assert (data.up_axis, data.mirrored) == (up_axis, mirrored)
            assert split != "test" or classes(data) == test_classes


@pytest.mark.parametrize("name", [name for name in RELEASES if "*" not in RELEASES[name][0]])
def test_a_renamed_and_wrapped_copy_is_recognised(name, tmp_path):
    shutil.copytree(copy_of(name), tmp_path / "mine" / "test" / "v2" / "shapes")
    (tmp_path / "mine" / "notes.txt").write_text("From the shared drive.")
    data, usual = load_dataset(tmp_path / "mine"), load_dataset(copy_of(name))
    np.testing.assert_array_equal(data.clouds, usual.clouds)
    assert (classes(data), data.up_axis, data.mirrored) == RELEASES[name][1:4]
    assert len(load_dataset(tmp_path / "mine", split="train")) == 3


def test_the_resampled_release_gives_its_first_points_and_prefers_modelnet40(tmp_path):
    copy = shutil.copytree(copy_of("modelnet40/resampled"), tmp_path / "copy")
    (copy / "modelnet10_test.txt").write_text("bed_0002\n")
    data = load_dataset(copy, points=4, normalize=False, normals=True)
    assert data.class_names == catalog.MODELNET40
    table = np.loadtxt(copy / "bed" / "bed_0002.txt", np.float32, delimiter=",")
    np.testing.assert_array_equal(data.clouds[data.names.index("bed_0002")], table[:4])


def test_a_partial_copy_says_what_it_lacks_and_never_stands_in_for_another_split(tmp_path):
    copy = shutil.copytree(copy_of("modelnet40/resampled"), tmp_path / RESAMPLED)
    (copy / "bed" / "bed_0002.txt").unlink()
    assert "test 1 of 2,468" in " ".join(load_dataset(copy).notes)
    (copy / "modelnet40_test.txt").unlink()
    with pytest.raises(ValueError, match="no split 'test'"):
        load_dataset(copy)
    assert "night_stand_0002.txt" in " ".join(load_dataset(copy, split="train").notes)
    (copy / "modelnet40_train.txt").unlink()
    with pytest.raises(ValueError, match="without its split lists"):
        load_dataset(copy)
    data = load_dataset(copy, split="all")
    assert (len(data), data.mirrored) == (4, True)


def test_modelnet_with_a_class_of_the_users_own_is_an_ordinary_folder(tmp_path):
    copy = shutil.copytree(copy_of("modelnet40/raw"), tmp_path / "copy")
    (copy / "bed").rename(copy / "Glass_Box")
    for file in copy.rglob("bed_*"):
        file.rename(file.with_name(file.name.replace("bed", "glass_box")))
    assert load_dataset(copy).labels.tolist() == [16, 23]
    (copy / "Glass_Box").rename(copy / "robot")
    assert load_dataset(copy).class_names == ("chair", "night_stand", "robot")


@pytest.mark.parametrize(
    "path", ["", "h5_files", "h5_files/main_split", "h5_files/*/test_objectdataset.h5", "*/*/test*"]
)
def test_the_variants_of_scanobjectnn_are_never_joined(path):
    with pytest.raises(ValueError, match=r"cannot be joined.*\*_objectdataset\.h5"):
        load_dataset(DUMMY["scanobjectnn"] / path)


def test_releases_side_by_side_are_not_joined_or_chosen_among(tmp_path):
    with pytest.raises(ValueError, match=r"holds modelnet10/raw .* and other data"):
        load_dataset(DUMMY["modelnet10"])
    for name in "modelnet40/hdf5", "shapenetpart/hdf5":
        shutil.copytree(copy_of(name), tmp_path / name)
    with pytest.raises(ValueError, match="cannot be joined"):
        load_dataset(tmp_path)
    with pytest.raises(ValueError, match="folder among other paths"):
        load_dataset(tmp_path / "*")


def test_a_wildcard_over_all_shards_still_gives_one_split_and_one_shard_is_taken_whole():
    folder = copy_of("modelnet40/hdf5")
    assert len(load_dataset(folder / "*.h5")) == 2
    assert len(load_dataset(folder / "*.h5", split="train")) == 3
    assert len(load_dataset(folder / "ply_data_train0.h5")) == 3


def test_shards_are_told_apart_by_their_keys_and_class_names(tmp_path):
    copy = shutil.copytree(copy_of("modelnet40/hdf5"), tmp_path / "copy")
    renamed = shutil.copy(copy / "ply_data_test0.h5", tmp_path / "held_out.h5")
    assert load_dataset(renamed).up_axis is None
    with h5py.File(renamed, "a") as file:
        file["faceId"] = np.zeros((2, 8), int)
    assert load_dataset(renamed).mirrored
    assert not load_dataset(renamed, up_axis="z").mirrored
    (copy / "shape_names.txt").write_text("\n".join(f"tooth{i}" for i in range(30)))
    own = load_dataset(copy)
    assert (classes(own), own.up_axis, own.mirrored) == (["tooth2", "tooth23"], "y", False)


def test_the_real_folders(real_data):
    folder = real_data / "shapenetpart_raw_sample"
    test, train = (load_dataset(folder, split=s, normals=True) for s in ("test", "train"))
    assert (classes(test), classes(train)) == (["table"], ["skateboard", "skateboard", "table"])
    np.testing.assert_allclose(np.linalg.norm(train.clouds[..., 3:], axis=2), 1, atol=0.02)
    assert load_dataset(real_data / "modelnet_raw_sample").class_names == catalog.MODELNET10
