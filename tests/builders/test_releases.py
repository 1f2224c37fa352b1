"""What TFDS's own test case leaves out: the values, archives, and partial or missing copies."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow_datasets as tfds

import tfds_builders
from isorobust.data import load_dataset

DUMMY = {
    name: Path(tfds_builders.__file__).parent / name / "dummy_data" for name in tfds_builders.NAMES
}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    def refuse(self, url):
        raise ConnectionError(url)

    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", refuse)
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))


def build(name, manual_dir):
    builder = tfds.builder(name)
    with pytest.warns(UserWarning, match="partial"):
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(manual_dir=manual_dir)
        )
    return builder


def examples(builder, split):
    return {e["name"].decode(): e for e in builder.as_dataset(split).as_numpy_iterator()}


def test_builds_from_an_archive_and_loads_by_name(tmp_path):
    release = "modelnet40_ply_hdf5_2048"
    shutil.make_archive(
        tmp_path / "downloads" / "manual" / release, "zip", DUMMY["modelnet40"], release
    )
    with pytest.warns(UserWarning, match="train 3 of 9,840, test 2 of 2,468"):
        load_dataset("modelnet40/hdf5")
    data = load_dataset("modelnet40/hdf5")  # From the built copy, which remembers.
    assert "partial" in data.notes[0]
    assert data.up_axis == "y"
    order = np.argsort(data.names)
    assert [data.class_names[label] for label in data.labels[order]] == ["bed", "night_stand"]
    with h5py.File(DUMMY["modelnet40"] / release / "ply_data_test0.h5") as file:
        np.testing.assert_array_equal(data.clouds[order], file["data"])
    with pytest.raises(ValueError, match="no split 'val'"):
        load_dataset("modelnet40/hdf5", split="val")


@pytest.mark.parametrize("config", ["normal", "points", "hdf5"])
def test_every_shapenetpart_release_numbers_parts_alike(config):
    builder = build(f"shapenetpart/{config}", DUMMY["shapenetpart"])
    for example in examples(builder, "train").values():
        assert builder.info.features["label"].int2str(example["label"]) == "bag"
        assert example["parts"].tolist() == [4, 5] * 4


def test_mesh_sampling_is_seeded(tmp_path):
    first = examples(build("modelnet10", DUMMY["modelnet10"]), "test")
    shutil.rmtree(tmp_path / "modelnet10")
    second = examples(build("modelnet10", DUMMY["modelnet10"]), "test")
    np.testing.assert_array_equal(first["bed_0002"]["points"], second["bed_0002"]["points"])


@pytest.mark.parametrize(
    ("name", "manual_dir", "archive"),
    [
        ("modelnet40", DUMMY["modelnet10"], "ModelNet40.zip"),
        ("modelnet10", DUMMY["modelnet40"], "ModelNet10.zip"),
        ("modelnet40/hdf5", DUMMY["shapenetpart"], "modelnet40_ply_hdf5_2048.zip"),
        ("scanobjectnn", Path("nowhere"), "h5_files.zip"),
    ],
)
def test_says_which_file_to_put_where_and_takes_no_other(name, manual_dir, archive):
    config = tfds.download.DownloadConfig(manual_dir=manual_dir)
    with pytest.raises(FileNotFoundError, match=f"Put {archive}, .*{manual_dir.name}"):
        tfds.builder(name).download_and_prepare(download_config=config)


def test_a_broken_file_is_named(tmp_path):
    copy = shutil.copytree(DUMMY["shapenetpart"], tmp_path / "copy")
    next(copy.rglob("test0.seg")).write_text("9\n" * 8)
    with pytest.raises(ValueError, match=r"test0\.pts: each point must have one of its class"):
        build("shapenetpart/points", copy)


def test_the_real_samples(real_data):
    modelnet = build("modelnet10", real_data / "modelnet_raw_sample")
    assert "train 20 of 3,991, test 10 of 908" in modelnet.info.metadata["notes"][0]
    assert examples(modelnet, "test")["chair_0896"]["label"] == 2
    shapenet = build("shapenetpart", real_data / "shapenetpart_raw_sample")
    assert (
        "train 3 of 12,137, val 0 of 1,870, test 1 of 2,874" in shapenet.info.metadata["notes"][0]
    )
    assert not shapenet.info.metadata["complete"]
    (table,) = examples(shapenet, "test").values()
    assert set(table["parts"]) <= {47, 48, 49}
    assert load_dataset("shapenetpart", split="train").clouds.shape == (3, 1024, 3)
