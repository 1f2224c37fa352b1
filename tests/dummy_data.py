"""Writes the builders' dummy data, in each release's layout: `python -m tests.dummy_data`."""

import json
from pathlib import Path

import h5py
import numpy as np
import trimesh

from isorobust.data import catalog, write_shape

POINTS = 8
SPLITS = {"train": 3, "test": 2}


def _file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _shard(path, rng, labels, **per_point):
    with h5py.File(_file(path), "w") as file:
        file["data"] = rng.uniform(-1, 1, (len(labels), POINTS, 3)).astype("float32")
        file["label"] = labels
        file.update(per_point)


def modelnet(root, size, rng):
    for split, count in SPLITS.items():
        labels = ("bed", "night_stand", "chair")[:count]
        names = [f"{label}_{1 + (split == 'test'):04}" for label in labels]
        resampled = root / "modelnet40_normal_resampled"
        _file(resampled / f"modelnet{size}_{split}.txt").write_text("\n".join(names) + "\n")
        for label, name in zip(labels, names, strict=True):
            box = trimesh.creation.box(rng.integers(1, 50, 3))
            write_shape(
                root / f"ModelNet{size}" / label / split / f"{name}.off", box.vertices, box.faces
            )
            np.savetxt(
                _file(resampled / label / f"{name}.txt"), rng.random((POINTS, 6)), "%.3f", ","
            )
        if size == 40:
            indices = np.array([[catalog.MODELNET40.index(label)] for label in labels], "uint8")
            normals = np.resize(np.eye(3, dtype="float32"), (count, POINTS, 3))
            path = root / "modelnet40_ply_hdf5_2048" / f"ply_data_{split}0.h5"
            _shard(path, rng, indices, normal=normals)


def shapenetpart(root, rng):
    """Every shape is a bag, whose parts are 4 and 5."""
    stem, synset = "shapenetcore_partanno_segmentation_benchmark_v0", "02773838"
    parts = np.arange(POINTS) % 2
    for split, count in (SPLITS | {"val": 1}).items():
        names = [f"{split}{index}" for index in range(count)]
        for release in (stem, f"{stem}_normal"):
            index = root / release / "train_test_split" / f"shuffled_{split}_file_list.json"
            _file(index).write_text(json.dumps([f"shape_data/{synset}/{name}" for name in names]))
        for name in names:
            table = np.column_stack([rng.random((POINTS, 6)), 4 + parts])
            np.savetxt(_file(root / f"{stem}_normal" / synset / f"{name}.txt"), table, "%.3f")
            np.savetxt(_file(root / stem / synset / "points" / f"{name}.pts"), table[:, :3], "%.3f")
            np.savetxt(
                _file(root / stem / synset / "points_label" / f"{name}.seg"), 1 + parts, "%d"
            )
        path = root / "hdf5_data" / f"ply_data_{split}0.h5"
        _shard(path, rng, np.ones((count, 1), "uint8"), pid=np.tile(4 + parts, (count, 1)))


def scanobjectnn(root, rng):
    for split, count in zip(("training", "test"), SPLITS.values(), strict=True):
        mask = {"mask": rng.integers(-1, 2, (count, POINTS))}
        for name, extras in (
            (f"main_split/{split}_objectdataset.h5", mask),
            (f"main_split/{split}_objectdataset_augmentedrot_scale75.h5", mask),
            (f"main_split_nobg/{split}_objectdataset.h5", {}),
        ):
            _shard(root / "h5_files" / name, rng, np.arange(count), **extras)


if __name__ == "__main__":
    builders, rng = Path(__file__).parents[1] / "tfds_builders", np.random.default_rng(0)
    for size in (10, 40):
        modelnet(builders / f"modelnet{size}" / "dummy_data", size, rng)
    shapenetpart(builders / "shapenetpart" / "dummy_data", rng)
    scanobjectnn(builders / "scanobjectnn" / "dummy_data", rng)
