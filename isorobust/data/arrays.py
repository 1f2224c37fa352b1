"""Sets of clouds in `.npz`, `.npy` and HDF5 files."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from isorobust import storage
from isorobust.data import catalog
from isorobust.data.files import Shape
from isorobust.data.labels import class_indices
from isorobust.data.source import Source
from isorobust.geometry.meshes import checked_faces, faces_of_each

HDF5_SUFFIXES = (".h5", ".hdf5")
CLOUD_KEYS = ("points", "clouds", "data", "x", "vertices")
LABEL_KEYS = ("labels", "label", "y", "targets", "target")
SHAPES_PER_READ = 64


def npz_source(path: Path, split: str) -> Source:
    try:
        with storage.open_npz(path) as file:
            clouds = _clouds(file, split)
            labels, class_names = _labels(file, split, len(clouds))
            scale, up_axis, names = (
                _entry(file, [key], split) for key in ("scale", "up_axis", "names")
            )
            faces, sizes, is_train = (
                _entry(file, [key], split) for key in ("faces", "num_vertices", "is_train")
            )
            normals = _entry(file, ["normals", "normal"], split)
            faces = faces_of_each(faces, len(clouds))
            for name, entry in ("num_vertices", sizes), ("is_train", is_train):
                if entry is not None and entry.shape != (len(clouds),):
                    raise ValueError(f"its {name} must have one entry for each shape")
            chosen = np.arange(len(clouds))
            if is_train is not None and split != "all":
                if split not in ("train", "test"):
                    raise ValueError(f"it has no split {split!r}, only train, test and all")
                chosen = np.flatnonzero(is_train.astype(bool) == (split == "train"))
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error
    # Whole numbers with a scale are a compact way to store coordinates.
    is_packed = scale is not None and scale.size == 1 and clouds.dtype.kind in "iu"
    factor = np.float32(scale.item() if is_packed else 1)

    def shape(row: int) -> Shape:
        vertices = clouds[row, : None if sizes is None else sizes[row]] * factor
        return Shape(
            vertices,
            None if faces[row] is None else checked_faces(faces[row], len(vertices)),
            None if normals is None else normals[row, : len(vertices)],
        )

    return Source(
        lambda rows: map(shape, chosen[rows]),
        len(chosen),
        None if labels is None else labels[chosen],
        class_names,
        up_axis=None if up_axis is None else _texts(up_axis)[0].lower(),
        names=_texts(names[chosen]) if names is not None and len(names) == len(clouds) else None,
    )


def npy_source(path: Path) -> Source | None:
    """The clouds of an `.npy` file `(B, N, D)`, or None if it is anything else."""
    try:
        clouds = np.lib.format.open_memmap(path, "r")
    except ValueError:
        return None
    if clouds.ndim != 3:
        return None
    return Source(lambda rows: (Shape(clouds[row]) for row in rows), len(clouds))


def hdf5_source(paths: Sequence[Path], split: str) -> Source:
    """Shards in the layout of the PointNet releases: `data` and, if labelled, `label`."""
    counts, labels = [], []
    for path in paths:
        try:
            with h5py.File(path, "r") as file:
                has_parts = "pid" in file
                counts.append(len(_clouds(file, split)))
                labels.append(_labels(file, split, counts[-1], text_allowed=len(paths) == 1))
        except (ValueError, OSError) as error:
            raise ValueError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error
    unlabelled = [path for path, (y, _) in zip(paths, labels, strict=True) if y is None]
    if 0 < len(unlabelled) < len(paths):
        raise ValueError(f"{unlabelled[0]} has no labels, but other shards do.")
    starts = np.cumsum([0, *counts])

    def read(rows: np.ndarray) -> Iterator[Shape]:
        for path, start, stop in zip(paths, starts, starts[1:], strict=False):
            local = rows[(start <= rows) & (rows < stop)] - start
            with h5py.File(path, "r") as file:
                clouds = _clouds(file, split)
                normals = _entry(file, ["normals", "normal"], split)
                for first in range(0, len(local), SHAPES_PER_READ):
                    part = local[first : first + SHAPES_PER_READ]
                    vectors = [None] * len(part) if normals is None else normals[part]
                    yield from map(Shape, clouds[part], [None] * len(part), vectors)

    is_pointnet_release = paths[0].name.startswith("ply_data_")
    is_scanobjectnn = "_objectdataset" in paths[0].name
    class_names = labels[0][1] or _names_beside(paths[0].parent)
    return Source(
        read,
        sum(counts),
        None if unlabelled else np.concatenate([y for y, _ in labels]),
        class_names or (catalog.SCANOBJECTNN if is_scanobjectnn else None),
        up_axis="y" if is_pointnet_release or is_scanobjectnn else None,
        notes=(f"Joined {', '.join(path.name for path in paths)}.",) if len(paths) > 1 else (),
        mirrored=is_pointnet_release and not has_parts,
        spread_first=is_pointnet_release,
    )


def read_class_names(path: Path) -> tuple[str, ...]:
    """One name per line, in label order. What follows a tab is passed over."""
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    return tuple(line.strip().partition("\t")[0] for line in lines if line.strip())


def _names_beside(folder: Path) -> tuple[str, ...] | None:
    files = [folder / "shape_names.txt", folder / "all_object_categories.txt"]
    return next((read_class_names(file) for file in files if file.is_file()), None)


def _entry(file: Mapping[str, Any], keys: Sequence[str], split: str) -> Any:
    """The first entry with one of these names, in any case, alone or joined to the split's."""
    stored = {name.lower(): name for name in file}
    names = (name for key in keys for name in (f"{key}_{split}", f"{split}_{key}", key))
    return next((file[stored[name]] for name in names if name in stored), None)


def _clouds(file: Mapping[str, Any], split: str) -> Any:
    clouds = _entry(file, [*CLOUD_KEYS, "arr_0"], split)
    if clouds is None:
        raise ValueError(f"it holds {', '.join(file)}, and none of {', '.join(CLOUD_KEYS)}")
    if clouds.ndim != 3 or clouds.dtype.kind not in "fiu":
        raise ValueError(f"its clouds are {clouds.dtype} {clouds.shape}, not numbers (B, N, 3)")
    if clouds.shape[1] == 3 != clouds.shape[2]:
        raise ValueError(f"its clouds {clouds.shape} look channels first, and must be (B, N, 3)")
    return clouds


def _labels(
    file: Mapping[str, Any], split: str, count: int, text_allowed: bool = True
) -> tuple[np.ndarray | None, tuple[str, ...] | None]:
    """Class indices and names, from indices, one-hot rows or a name per cloud."""
    stored, names = (
        _entry(file, [*LABEL_KEYS, "arr_1"], split),
        _entry(file, ["class_names"], split),
    )
    class_names = None if names is None else _texts(names)
    if stored is None:
        return None, class_names
    labels = np.asarray(stored)
    if labels.dtype.kind in "USO" and (text_allowed or class_names):
        class_names = class_names or tuple(sorted(set(_texts(labels))))
        if unknown := set(_texts(labels)) - set(class_names):
            raise ValueError(f"the label {unknown.pop()!r} is not among its class_names")
        labels = np.array([class_names.index(name) for name in _texts(labels)])
    return class_indices(labels, count, len(class_names) if class_names else None), class_names


def _texts(array: Any) -> tuple[str, ...]:
    return tuple(v.decode() if isinstance(v, bytes) else str(v) for v in np.ravel(array))
