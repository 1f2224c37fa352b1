"""ShapeNetPart."""

import functools
import itertools
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from isorobust.data.catalog import SHAPENETPART
from tfds_builders.release import (
    Example,
    Listing,
    Release,
    ReleaseBuilder,
    list_shards,
    pointnet_shards,
    read_table,
)

COUNTS = {"train": 12137, "val": 1870, "test": 2874}
TEXT_RELEASE = "shapenetcore_partanno_segmentation_benchmark_v0"
LABELS = {synset: label for label, (synset, _) in enumerate(SHAPENETPART.values())}
FIRST_PARTS = [0, *itertools.accumulate(parts for _, parts in SHAPENETPART.values())]


def _list_text(
    pattern: str, read: Callable[[Path, int], Example], folder: Path, split: str
) -> Listing:
    index = folder / "train_test_split" / f"shuffled_{split}_file_list.json"
    listing: Listing = {}
    for entry in json.loads(index.read_bytes()) if index.is_file() else []:
        synset, name = entry.split("/")[-2:]
        if (file := folder / synset / pattern.format(name)).is_file():
            listing[f"{synset}/{name}"] = functools.partial(read, file, LABELS[synset])
    return listing


def _read_with_normals(file: Path, label: int) -> Example:
    table = read_table(file, 7)
    return _example(file, table[:, :3], table[:, 6], label) | {"normals": table[:, 3:6]}


def _read_points(file: Path, label: int) -> Example:
    # This release counts parts from 1 within each class.
    parts = read_table(file.parents[1] / "points_label" / f"{file.stem}.seg", 1)[:, 0]
    return _example(file, read_table(file, 3), parts - 1 + FIRST_PARTS[label], label)


def _example(file: Path, points: np.ndarray, parts: np.ndarray, label: int) -> Example:
    of_class = (FIRST_PARTS[label] <= parts) & (parts < FIRST_PARTS[label + 1])
    if len(parts) != len(points) or not of_class.all():
        raise ValueError(f"Cannot read {file}: each point must have one of its class's parts.")
    return {"points": points, "parts": parts.astype(np.int32), "label": label}


def _list_hdf5(folder: Path, split: str) -> Listing:
    shards = pointnet_shards(folder, split, with_parts=True)
    return list_shards(shards, {"points": "data", "parts": "pid"})


class Builder(ReleaseBuilder):
    """Shapes of 16 classes, each point labelled with one of 50 parts."""

    name = "shapenetpart"
    CLASS_NAMES = tuple(SHAPENETPART)
    HOMEPAGE = "https://shapenet.org"
    TERMS = "ShapeNet's terms of use: non-commercial research and education."
    BUILDER_CONFIGS = (
        Release(
            name="normal",
            description=f"Clouds of varying size with normals, from {TEXT_RELEASE}_normal.zip.",
            archive=f"{TEXT_RELEASE}_normal.zip",
            counts=COUNTS,
            list_split=functools.partial(_list_text, "{}.txt", _read_with_normals),
            extras=("normals", "parts"),
            raw=True,
        ),
        Release(
            name="points",
            description=f"Clouds of varying size, from {TEXT_RELEASE}.zip.",
            archive=f"{TEXT_RELEASE}.zip",
            counts=COUNTS,
            list_split=functools.partial(_list_text, "points/{}.pts", _read_points),
            extras=("parts",),
            raw=True,
        ),
        Release(
            name="hdf5",
            description="2,048 points, from shapenet_part_seg_hdf5_data.zip.",
            archive="shapenet_part_seg_hdf5_data.zip",
            counts=COUNTS,
            list_split=_list_hdf5,
            extras=("parts",),
        ),
    )
