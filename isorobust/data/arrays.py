"""Sets of clouds in `.npz`, `.npy` and HDF5 files."""

import contextlib
import dataclasses
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from isorobust import storage
from isorobust.data.files import Shape
from isorobust.data.labels import are_indices, class_indices
from isorobust.data.source import AnnotatedShape, Source, joined
from isorobust.data.splits import SPLITS
from isorobust.geometry.meshes import checked_faces, faces_of_each

HDF5_SUFFIXES = (".h5", ".hdf5")
CLOUD_KEYS = ("points", "clouds", "data", "x", "vertices")
LABEL_KEYS = ("labels", "label", "y", "targets", "target", "arr_1")
# What a file may hold for each point, beside its coordinates, and the keys that it goes by.
EXTRA_KEYS = {"normals": ("normals", "normal"), "parts": ("pid",), "mask": ("mask",)}
SHAPES_PER_READ = 64

Arrays = Mapping[str, Any]


@contextlib.contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Makes an error in reading this file say which file it was."""
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except MemoryError as error:
        raise MemoryError(f"There is too little memory to read {path}.") from error
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error


def npz_source(path: Path, split: str, extras: Collection[str] = ()) -> Source:
    """Clouds or meshes, with their normals if `extras` names them."""
    with naming_errors(path), storage.open_npz(path) as file:
        clouds = _clouds(file, split)
        class_names = _stored_names(file, split) or _names_from(_text_labels(file, split))
        labels = _labels(file, split, len(clouds), class_names)
        scales, notes = _scales(file, split, clouds)
        normals = _extras(file, split, clouds, extras).get("normals")
        up_axis, names, faces, sizes, is_train = (
            _entry(file, [key], split)
            for key in ("up_axis", "names", "faces", "num_vertices", "is_train")
        )
        faces = faces_of_each(faces, len(clouds))
        for name, entry in ("num_vertices", sizes), ("is_train", is_train):
            if entry is not None and entry.shape != (len(clouds),):
                raise ValueError(f"its {name} must have one entry for each shape")
        chosen = np.arange(len(clouds))
        if is_train is not None and split != "all":
            if split not in ("train", "test"):
                raise ValueError(f"it has no split {split!r}, only train, test and all")
            chosen = np.flatnonzero(is_train.astype(bool) == (split == "train"))

    def shape(row: int) -> Shape:
        vertices = clouds[row, : None if sizes is None else sizes[row]] * scales[row]
        return Shape(
            vertices,
            None if faces[row] is None else checked_faces(faces[row], len(vertices)),
            None if normals is None else _unpacked_normals(normals[row, : len(vertices)]),
        )

    return Source(
        lambda rows: map(shape, chosen[rows]),
        len(chosen),
        None if labels is None else labels[chosen],
        class_names,
        up_axis=None if up_axis is None else _texts(up_axis)[0].lower(),
        names=_texts(names[chosen]) if names is not None and len(names) == len(clouds) else None,
        notes=notes,
    )


def npy_source(path: Path) -> Source | None:
    """The clouds of an `.npy` file `(B, N, D)`, or None if it is anything else."""
    try:
        clouds = np.lib.format.open_memmap(path, "r")
    except ValueError:
        return None
    if clouds.ndim != 3:
        return None
    with naming_errors(path):
        _check_clouds(clouds)
    return Source(lambda rows: (Shape(clouds[row]) for row in rows), len(clouds))


def hdf5_source(paths: Sequence[Path], split: str, extras: Collection[str] = ()) -> Source:
    """Shards with the keys of an `.npz`, and those of `EXTRA_KEYS` that `extras` names."""
    stored_names, texts, dtypes = None, set(), []
    for path in paths:
        with naming_errors(path), h5py.File(path, "r") as file:
            stored_names = stored_names or _stored_names(file, split)
            texts |= _text_labels(file, split)
            dtypes.append(_clouds(file, split).dtype)
    class_names = stored_names or names_beside(paths[0]) or _names_from(texts)
    dtype = np.result_type(*dtypes, np.float32)
    shards = [_shard(path, split, class_names, extras, dtype) for path in paths]
    unlabelled = [path for path, shard in zip(paths, shards, strict=True) if shard.labels is None]
    if 0 < len(unlabelled) < len(paths):
        raise ValueError(f"{unlabelled[0]} has no labels, but other shards do.")
    source = joined(shards)
    notes = (f"Joined {', '.join(path.name for path in paths)}.",) if len(paths) > 1 else ()
    return dataclasses.replace(source, notes=source.notes + notes)


def _shard(
    path: Path,
    split: str,
    class_names: tuple[str, ...] | None,
    extras: Collection[str],
    dtype: np.dtype,
) -> Source:
    with naming_errors(path), h5py.File(path, "r") as file:
        clouds = _clouds(file, split)
        count, (scales, notes) = len(clouds), _scales(file, split, clouds)
        labels = _labels(file, split, count, class_names)

    def read(rows: np.ndarray) -> Iterator[Shape]:
        with naming_errors(path), h5py.File(path, "r") as file:
            clouds = _clouds(file, split)
            stored = _extras(file, split, clouds, extras)
            for first in range(0, len(rows), SHAPES_PER_READ):
                part = rows[first : first + SHAPES_PER_READ]
                values = {name: entry[part] for name, entry in stored.items()}
                for index, cloud in enumerate(np.multiply(clouds[part], scales[part], dtype=dtype)):
                    own = {name: entry[index] for name, entry in values.items()}
                    normals = _unpacked_normals(own.pop("normals")) if "normals" in own else None
                    yield AnnotatedShape(cloud, normals=normals, annotations=own)

    return Source(read, count, labels, class_names, notes=notes)


def read_class_names(path: Path) -> tuple[str, ...]:
    """One name per line, in label order. What follows a tab is passed over."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise ValueError(f"Cannot read {path}: it is not UTF-8. Save it as UTF-8.") from error
    if not (names := tuple(line.strip().partition("\t")[0] for line in lines if line.strip())):
        raise ValueError(f"Cannot read {path}: it holds no class names.")
    return names


def names_beside(shard: Path) -> tuple[str, ...] | None:
    """The class names in the text file that the PointNet releases keep with their shards."""
    files = [shard.with_name("shape_names.txt"), shard.with_name("all_object_categories.txt")]
    return next((read_class_names(file) for file in files if file.is_file()), None)


def _entry(file: Arrays, keys: Sequence[str], split: str) -> Any:
    """The first entry with one of these names, in any case, alone or joined to the split's."""
    stored = {name.lower(): name for name in file}
    names = (name for key in keys for name in (f"{key}_{split}", f"{split}_{key}", key))
    return next((file[stored[name]] for name in names if name in stored), None)


def _clouds(file: Arrays, split: str) -> Any:
    clouds = _entry(file, [*CLOUD_KEYS, "arr_0"], split)
    if clouds is None:
        raise ValueError(f"it holds {', '.join(file)}, and none of {', '.join(CLOUD_KEYS)}")
    _check_clouds(clouds)
    return clouds


def _check_clouds(clouds: Any) -> None:
    if clouds.ndim != 3 or clouds.dtype.kind not in "fiu" or clouds.shape[2] < 3:
        raise ValueError(f"its clouds are {clouds.dtype} {clouds.shape}, not numbers (B, N, 3)")
    if clouds.shape[1] == 3 != clouds.shape[2]:
        raise ValueError(f"its clouds {clouds.shape} look channels first, and must be (B, N, 3)")


def _extras(file: Arrays, split: str, clouds: Any, extras: Collection[str]) -> dict[str, Any]:
    entries = {name: _entry(file, EXTRA_KEYS[name], split) for name in extras}
    for name, entry in entries.items():
        expected = (*clouds.shape[:2], 3) if name == "normals" else clouds.shape[:2]
        if entry is not None and entry.shape != expected:
            raise ValueError(f"its {name} are {entry.shape}, and must be {expected}")
    return {name: entry for name, entry in entries.items() if entry is not None}


def _unpacked_normals(normals: np.ndarray) -> np.ndarray:
    """Normals in whole numbers are stored at some larger length."""
    if normals.dtype.kind == "f":
        return normals
    vectors = normals.astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1)


def _scales(file: Arrays, split: str, clouds: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    """The factors `(B, 1, 1)` or `(B, 1, D)` of coordinates in whole numbers, and any note."""
    count, _, columns = clouds.shape
    scale, dtype = _entry(file, ["scale", "scales"], split), np.result_type(clouds.dtype, "f4")
    if scale is None or clouds.dtype.kind == "f":
        note = "The file's scale was not applied, since its coordinates are not whole numbers."
        return np.ones((count, 1, 1), dtype), () if scale is None else (note,)
    scale = np.asarray(scale, dtype)
    if scale.size == 1:
        return np.full((count, 1, 1), scale.item(), dtype), ()
    if len(scale) != count or scale.size not in (count, count * columns):
        raise ValueError(f"its scale is {scale.shape}, and must be one number, or one a cloud")
    return scale.reshape(count, 1, -1), ()


def _stored_names(file: Arrays, split: str) -> tuple[str, ...] | None:
    names = _entry(file, ["class_names"], split)
    return None if names is None else _texts(names)


def _text_labels(file: Arrays, split: str) -> set[str]:
    """The labels of every split that are text, so that all splits number their classes alike."""
    entries = (_entry(file, LABEL_KEYS, name) for name in {split, *SPLITS})
    return {text for e in entries if e is not None and e.dtype.kind in "USO" for text in _texts(e)}


def _names_from(labels: Collection[str]) -> tuple[str, ...] | None:
    if labels and are_indices(labels):
        return tuple(map(str, range(max(map(int, labels)) + 1)))
    return tuple(sorted(labels)) or None


def _labels(
    file: Arrays, split: str, count: int, class_names: tuple[str, ...] | None
) -> np.ndarray | None:
    """Class indices, from indices, one-hot rows or a name per cloud."""
    stored = _entry(file, LABEL_KEYS, split)
    if stored is None:
        return None
    labels = np.asarray(stored)
    if labels.dtype.kind in "USO":
        texts, places = _texts(labels), {name: i for i, name in enumerate(class_names or ())}
        if unknown := set(texts) - set(places):
            if not are_indices(set(texts)):
                raise ValueError(f"the label {min(unknown)!r} is not among its class_names")
            places = {text: int(text) for text in texts}
        labels = np.array([places[text] for text in texts])
    return class_indices(labels, count, len(class_names) if class_names else None)


def _texts(array: Any) -> tuple[str, ...]:
    return tuple(v.decode() if isinstance(v, bytes) else str(v) for v in np.ravel(array))
