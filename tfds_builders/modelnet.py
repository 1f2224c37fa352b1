"""The releases of ModelNet, which ModelNet40 and ModelNet10 share."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from isorobust.data import read_shape
from isorobust.data.folders import visible
from isorobust.data.preparation import as_points
from isorobust.geometry.sampling import to_unit_sphere
from tfds_builders.release import Example, Listing, Release, read_table

HOMEPAGE = "https://modelnet.cs.princeton.edu"
TERMS = "For academic research only. The authors of the CAD models keep their copyright."
MESH_POINTS = 2048


def raw_release(classes: Sequence[str], counts: Mapping[str, int], url: str) -> Release:
    archive = f"ModelNet{len(classes)}.zip"
    return Release(
        name="raw",
        description=f"{MESH_POINTS:,} points from each mesh of {archive}, on the unit sphere.",
        archive=archive,
        url=url,
        counts=counts,
        up_axis="z",
        list_split=functools.partial(_list_meshes, classes),
        spread_first=True,
    )


def resampled_release(size: int, counts: Mapping[str, int]) -> Release:
    return Release(
        name="resampled",
        description="10,000 points with normals, from modelnet40_normal_resampled.zip.",
        archive="modelnet40_normal_resampled.zip",
        counts=counts,
        list_split=functools.partial(_list_resampled, size),
        extras=("normals",),
        raw=True,
    )


def _list_meshes(classes: Sequence[str], folder: Path, split: str) -> Listing:
    # Each set's classes and file names also occur in the other, so one must not pass for it.
    name = folder.name.lower()
    if name.startswith("modelnet") and name[8:10].isdigit() and int(name[8:10]) != len(classes):
        return {}
    return {
        file.stem: functools.partial(_read_mesh, file, label)
        for label in classes
        if (folder / label / split).is_dir()
        for file in visible(folder / label / split)
        if file.suffix.lower() == ".off"
    }


def _read_mesh(file: Path, label: str) -> Example:
    cloud = as_points(read_shape(file), str(file), MESH_POINTS)
    return {"points": to_unit_sphere(cloud), "label": label}


def _list_resampled(size: int, folder: Path, split: str) -> Listing:
    index = folder / f"modelnet{size}_{split}.txt"
    names = index.read_text(encoding="utf-8-sig").split() if index.is_file() else []
    files = [folder / name.rpartition("_")[0] / f"{name}.txt" for name in names]
    return {file.stem: functools.partial(_read_resampled, file) for file in files if file.is_file()}


def _read_resampled(file: Path) -> Example:
    table = read_table(file, 6, ",")
    return {"points": table[:, :3], "normals": table[:, 3:], "label": file.parent.name}
