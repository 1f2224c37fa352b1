"""The releases of ShapeNetPart."""

import functools
import itertools
import json
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np

from isorobust.data.arrays import naming_errors
from isorobust.data.catalog import SHAPENETPART
from isorobust.data.files import Shape
from isorobust.data.releases.release import (
    Release,
    Splits,
    files_in,
    listed_splits,
    read_table,
    shard_keys,
    shard_splits,
)
from isorobust.data.source import AnnotatedShape

COUNTS = {"train": 12137, "val": 1870, "test": 2874}
TEXT_RELEASE = "shapenetcore_partanno_segmentation_benchmark_v0"
FIRST_PARTS = [0, *itertools.accumulate(parts for _, parts in SHAPENETPART.values())]


def is_shard(path: Path) -> bool:
    """ModelNet40's shards have the same names, but no parts."""
    return path.name.startswith("ply_data_") and "pid" in shard_keys(path, tuple(SHAPENETPART))


def _find_text(
    subfolder: str,
    suffix: str,
    read: Callable[[bool, Path, int], Shape],
    folder: Path,
    extras: Collection[str],
) -> Splits:
    """A folder for each synset, beside a list of names for each split."""
    lists = {}
    for split in COUNTS:
        if (index := folder / "train_test_split" / f"shuffled_{split}_file_list.json").is_file():
            with naming_errors(index):
                entries = json.loads(index.read_bytes())
            lists[split] = ["/".join(entry.split("/")[-2:]) for entry in entries]
    if not lists and not (folder / "synsetoffset2category.txt").is_file():
        return {}
    files = {
        f"{synset}/{file.stem}": (file, label)
        for label, (synset, _) in enumerate(SHAPENETPART.values())
        for file in files_in(folder / synset / subfolder, suffix)
    }
    reader = functools.partial(read, "parts" in extras)
    return listed_splits(folder, files, lists or {"all": files}, reader)


def _read_with_normals(with_parts: bool, file: Path, label: int) -> Shape:
    table = read_table(file, 7)
    parts = _checked_parts(file, table[:, 6], len(table), label) if with_parts else {}
    return AnnotatedShape(table[:, :3], normals=table[:, 3:6], annotations=parts)


def _read_points(with_parts: bool, file: Path, label: int) -> Shape:
    points = read_table(file, 3)
    if not with_parts:
        return Shape(points)
    # This release counts parts from 1 within each class.
    own = read_table(file.parents[1] / "points_label" / f"{file.stem}.seg", 1)[:, 0]
    parts = _checked_parts(file, own - 1 + FIRST_PARTS[label], len(points), label)
    return AnnotatedShape(points, annotations=parts)


def _checked_parts(file: Path, parts: np.ndarray, count: int, label: int) -> dict[str, np.ndarray]:
    of_class = (FIRST_PARTS[label] <= parts) & (parts < FIRST_PARTS[label + 1])
    if len(parts) != count or not of_class.all():
        raise ValueError(f"Cannot read {file}: each point must have one of its class's parts.")
    return {"parts": parts}


_release = functools.partial(
    Release,
    homepage="https://shapenet.org",
    terms="ShapeNet's terms of use: non-commercial research and education.",
    class_names=tuple(SHAPENETPART),
    counts=COUNTS,
)
NORMAL = _release(
    name="shapenetpart/normal",
    description=f"Clouds of varying size with normals, from {TEXT_RELEASE}_normal.zip.",
    archive=f"{TEXT_RELEASE}_normal.zip",
    find=functools.partial(_find_text, "", ".txt", _read_with_normals),
    extras=("normals", "parts"),
    raw=True,
)
POINTS = _release(
    name="shapenetpart/points",
    description=f"Clouds of varying size, from {TEXT_RELEASE}.zip.",
    archive=f"{TEXT_RELEASE}.zip",
    find=functools.partial(_find_text, "points", ".pts", _read_points),
    extras=("parts",),
    raw=True,
)
HDF5 = _release(
    name="shapenetpart/hdf5",
    description="2,048 points, from shapenet_part_seg_hdf5_data.zip.",
    archive="shapenet_part_seg_hdf5_data.zip",
    find=functools.partial(shard_splits, is_own=is_shard),
    extras=("parts",),
)
