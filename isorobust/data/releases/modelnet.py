"""The releases of ModelNet40 and ModelNet10."""

import dataclasses
import functools
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from isorobust.data import catalog
from isorobust.data.arrays import naming_errors
from isorobust.data.files import Shape, read_shape
from isorobust.data.folders import is_shape, visible, walk
from isorobust.data.labels import find_names
from isorobust.data.releases.release import (
    Release,
    Splits,
    files_in,
    listed_splits,
    read_table,
    shard_keys,
    shard_splits,
)
from isorobust.data.splits import split_named

CLASSES = {40: catalog.MODELNET40, 10: catalog.MODELNET10}
COUNTS = {40: {"train": 9843, "test": 2468}, 10: {"train": 3991, "test": 908}}
RESAMPLED = "modelnet40_normal_resampled"


def is_shard(path: Path) -> bool:
    """ShapeNetPart's shards have the same names as ModelNet40's, but they also have parts."""
    keys = shard_keys(path, catalog.MODELNET40)
    return "faceId" in keys or bool(keys and "pid" not in keys and path.name[:9] == "ply_data_")


def _find_meshes(classes: Sequence[str], folder: Path, extras: Collection[str]) -> Splits:
    """`class/split/class_0001.off`, with no class that ModelNet lacks."""
    # The classes and file names of ModelNet10 also occur in ModelNet40.
    named = re.match(r"modelnet[\s_-]?(10|40)", folder.name, re.IGNORECASE)
    if named and int(named[1]) != len(classes):
        return {}
    subfolders = [entry for entry in visible(folder) if entry.is_dir()]
    labels = find_names([subfolder.name for subfolder in subfolders], classes)
    if (labels < 0).all():
        return {}
    files, lists, meshes = {}, defaultdict(list), []
    for subfolder, label in zip(subfolders, labels, strict=True):
        for file in walk(subfolder):
            name = file.relative_to(folder).as_posix()
            files[name] = file, label  # Those that join no split are counted in a note.
            if not is_shape(file):
                continue
            if label < 0:
                return {}
            split = split_named(name.split("/")[1:-1])
            if split in ("train", "test") and file.suffix.lower() == ".off":
                lists[split].append(name)
                meshes.append(re.match(rf"{classes[label]}_\d{{4}}", file.name))
            elif split == "val" or file.suffix.lower() == ".off":
                return {}  # Someone has split it anew.
    if not named and not all(meshes):
        return {}
    return listed_splits(folder, files, lists, lambda file, _: read_shape(file))


def _find_resampled(classes: Sequence[str], folder: Path, extras: Collection[str]) -> Splits:
    """`class/class_0001.txt`, beside a list of names for each split."""
    prefix, lists = f"modelnet{len(classes)}", {}
    for split in ("train", "test"):
        if (index := folder / f"{prefix}_{split}.txt").is_file():
            with naming_errors(index):
                lists[split] = index.read_text(encoding="utf-8-sig").split()
    is_marked = (folder / f"{prefix}_shape_names.txt").is_file() or folder.name == RESAMPLED
    if not lists and (not is_marked or any(folder.glob("modelnet[14]0_t*.txt"))):
        return {}
    files = {
        file.stem: (file, label)
        for label, name in enumerate(classes)
        for file in files_in(folder / name, ".txt")
    }
    return listed_splits(folder, files, lists or {"all": files}, _read_resampled)


def _read_resampled(file: Path, label: int) -> Shape:
    table = read_table(file, 6, ",")
    return Shape(table[:, :3], normals=table[:, 3:])


def _release(size: int, config: str, **fields: Any) -> Release:
    return Release(
        name=f"modelnet{size}/{config}",
        homepage="https://modelnet.cs.princeton.edu",
        terms="For academic research only. The authors of the CAD models keep their copyright.",
        class_names=CLASSES[size],
        counts=COUNTS[size],
        extras=("normals",),
        **fields,
    )


def _raw(size: int, url: str) -> Release:
    return _release(
        size,
        "raw",
        description=f"2,048 points from each mesh of ModelNet{size}.zip, on the unit sphere.",
        archive=f"ModelNet{size}.zip",
        url=url,
        find=functools.partial(_find_meshes, CLASSES[size]),
        up_axis="z",
        meshes=True,
        raw=True,
        version="1.1.0",
    )


def _resampled(size: int) -> Release:
    return _release(
        size,
        "resampled",
        description=f"10,000 points with normals, from {RESAMPLED}.zip.",
        archive=f"{RESAMPLED}.zip",
        find=functools.partial(_find_resampled, CLASSES[size]),
        mirrored=True,
        raw=True,
        spread_first=True,
    )


RAW_40 = _raw(40, "http://modelnet.cs.princeton.edu/ModelNet40.zip")
RAW_10 = _raw(10, "http://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip")
RESAMPLED_40, RESAMPLED_10 = _resampled(40), _resampled(10)
HDF5_40 = dataclasses.replace(
    RESAMPLED_40,
    name="modelnet40/hdf5",
    description="2,048 points on the unit sphere, from modelnet40_ply_hdf5_2048.zip.",
    archive="modelnet40_ply_hdf5_2048.zip",
    counts=COUNTS[40] | {"train": 9840},
    find=functools.partial(shard_splits, is_own=is_shard),
    raw=False,
    version="1.1.0",
)
