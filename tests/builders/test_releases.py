"""What TFDS's own test case leaves out: the values, archives, and partial or missing copies."""

import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow_datasets as tfds

from isorobust.data import catalog, load_dataset
from tests.builders.copies import DUMMY, build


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


def prepare_as_first_released(config, clouds, **metadata):
    """Records of version 1.0.0, whose metadata says nothing of mirroring."""
    vectors = tfds.features.Tensor(shape=(None, 3), dtype=np.float32, encoding="bytes")
    arrays = {"points": clouds} | ({"normals": clouds} if config == "resampled" else {})

    class First(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = "modelnet40"
        VERSION = tfds.core.Version("1.0.0")
        BUILDER_CONFIGS = (tfds.core.BuilderConfig(name=config),)

        def _info(self):
            features = dict.fromkeys(arrays, vectors) | {
                "label": tfds.features.ClassLabel(names=catalog.MODELNET40),
                "name": tfds.features.Text(),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                metadata=tfds.core.MetadataDict(up_axis="y", notes=["Partial."], **metadata),
            )

        def _split_generators(self, dl_manager):
            return {"test": self._generate_examples()}

        def _generate_examples(self):
            yield "a", {key: value[0] for key, value in arrays.items()} | {"label": 2, "name": "a"}

    First().download_and_prepare()


@pytest.mark.parametrize("name", ["modelnet40/resampled", "modelnet40/resampled:1.0.0"])
def test_a_resampled_copy_from_before_gives_its_first_points_and_is_mirrored(name, x):
    prepare_as_first_released("resampled", x, raw=True, spread_first=False)
    data = load_dataset(name, points=10, normalize=False)
    np.testing.assert_array_equal(data.clouds, x[:1, :10])
    assert (data.mirrored, data.notes[0]) == (True, "Partial.")


def test_a_copy_from_before_normals_opens_without_its_archive_until_they_are_wanted(x, tmp_path):
    prepare_as_first_released("hdf5", x, raw=False, spread_first=True)
    data = load_dataset("modelnet40/hdf5")
    np.testing.assert_array_equal(data.clouds, x[:1])
    assert data.mirrored
    clouds, info = tfds.load("modelnet40/hdf5", split="test", with_info=True)
    np.testing.assert_array_equal(next(iter(clouds))["points"], x[0])
    assert info.metadata["mirrored"]
    with pytest.raises(FileNotFoundError, match=r"Put modelnet40_ply_hdf5_2048\.zip"):
        load_dataset("modelnet40/hdf5", normals=True)
    shutil.copytree(DUMMY["modelnet40"], tmp_path / "downloads" / "manual", dirs_exist_ok=True)
    with pytest.warns(UserWarning, match="partial"):
        assert load_dataset("modelnet40/hdf5", normals=True).clouds.shape == (2, 8, 6)


def test_shards_without_normals_build_and_say_so_when_asked(tmp_path):
    copy = shutil.copytree(DUMMY["modelnet40"], tmp_path / "copy")
    with h5py.File(next(copy.rglob("ply_data_test0.h5")), "a") as file:
        del file["normal"]
    build("modelnet40/hdf5", copy)
    assert load_dataset("modelnet40/hdf5").clouds.shape == (2, 8, 3)
    with pytest.raises(ValueError, match="normals were asked for, and it has none"):
        load_dataset("modelnet40/hdf5", normals=True)


@pytest.mark.slow
def test_loading_by_name_needs_no_builder_package_which_then_reads_the_same_files(tmp_path):
    shutil.copytree(DUMMY["scanobjectnn"], tmp_path / "downloads" / "manual")
    program = f"""if True:
        import shutil, sys
        import tensorflow_datasets as tfds
        from isorobust.data import load_dataset
        tfds.core.constants.DATA_DIR = {str(tmp_path)!r}
        assert len(load_dataset("scanobjectnn")) == 2
        assert "tfds_builders" not in sys.modules
        shutil.rmtree({str(tmp_path / "downloads")!r})
        import tfds_builders
        clouds, info = tfds.load("scanobjectnn", split="test", with_info=True)
        assert len(list(clouds)) == 2 and "Uy" in info.citation
    """
    subprocess.run([sys.executable, "-c", program], check=True)
