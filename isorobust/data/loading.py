"""From whatever the user has to a `Dataset`."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from isorobust.data import arrays, folders
from isorobust.data.dataset import Dataset, gather
from isorobust.data.labels import find_names
from isorobust.data.preparation import as_points, padding_of
from isorobust.data.releases import recognition
from isorobust.data.source import Source
from isorobust.data.tfds import tfds_source
from isorobust.geometry.axes import AXES
from isorobust.geometry.sampling import normalized
from isorobust.storage import PathLike

DEFAULT_POINTS = 1024
# Loose files of one size keep it, up to this many points.
MAX_KEPT_POINTS = 4096


class _SizesDiffer(Exception):
    """The shapes need sampling before they can share an array."""


def load_dataset(
    source: PathLike | Sequence[PathLike],
    *,
    split: str = "test",
    points: int | None = None,
    normalize: bool | None = None,
    up_axis: str | None = None,
    classes: Sequence[str] | None = None,
    meshes: bool = False,
    normals: bool = False,
    seed: int = 0,
    verbose: bool = True,
) -> Dataset:
    """Reads every shape, so that a broken one is named before any long run starts.

    Args:
        source: A TFDS name, a folder, an `.npz`, HDF5 shards, or files of single shapes. Paths may
            hold wildcards.
        split: Which part of a split source to take, or `"all"`.
        points: Per cloud. By default, clouds of one size keep it, and all else gets 1,024.
        normalize: Whether to centre each cloud and scale it to the unit sphere. By default, loose
            files and raw releases are, and prepared arrays are not.
        up_axis: The data's upright axis, if it does not know it or has it wrong.
        classes: The names of the only classes to take.
        meshes: Whether meshes keep their vertices and faces. Otherwise their surfaces are sampled.
        normals: Whether each point is followed by its normal: the stored one or, on a sampled
            surface, its triangle's. Arrays of six or more columns are taken to hold them already.
        seed: For sampling.
        verbose: Whether a long read shows a progress bar.

    Returns:
        The clouds or meshes, in the axes that they were stored in.

    Raises:
        FileNotFoundError: There is no such file, folder or dataset.
        ValueError: The data is broken or ambiguous, or lacks what was asked for.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.savez(f"{folder}/scans.npz", points=np.ones((2, 100, 3)), labels=["cup", "bed"])
    ...     data = load_dataset(f"{folder}/scans.npz", points=64)
    >>> data.clouds.shape, data.labels, data.class_names
    ((2, 64, 3), array([1, 0]), ('bed', 'cup'))
    """
    if points is not None and points < 1:
        raise ValueError(f"points must be at least 1, not {points}.")
    if meshes and points:
        raise ValueError("Meshes keep their vertices, so they take no number of points.")
    found = _open(source, split, ["normals"] if normals else [])
    if (up_axis := up_axis or found.up_axis) not in (None, *AXES):
        raise ValueError(f"The upright axis must be x, y or z, not {up_axis!r}.")
    rows = _rows_of(found, classes)
    normalize = found.raw if normalize is None else normalize
    spheres, faces = np.empty((len(rows), 4)), []
    axes_of_files: dict[str | None, str] = {}

    def clouds(count: int | None) -> Iterator[np.ndarray]:
        shapes = tqdm(found.read(rows), "Reading", len(rows), delay=2, disable=not verbose)
        size = None
        for index, (row, shape) in enumerate(zip(rows, shapes, strict=True)):
            name = found.names[row] if found.names else f"cloud {row}"
            axes_of_files.setdefault(shape.up_axis, name)
            size = size or len(shape.vertices)
            is_large = found.raw and size > MAX_KEPT_POINTS
            if meshes:
                if shape.faces is None:
                    raise ValueError(f"Cannot use {name} as a mesh: it has no faces.")
                faces.append(shape.faces)
            elif not count and (shape.faces is not None or len(shape.vertices) != size or is_large):
                raise _SizesDiffer
            cloud = as_points(shape, name, count, seed, found.spread_first, normals)
            if normalize:
                cloud, spheres[index] = normalized(cloud, padding_of(shape, count))
            yield cloud

    array: Any
    try:
        array = list(clouds(None)) if meshes else gather(clouds(points), len(rows))
    except _SizesDiffer:
        points = DEFAULT_POINTS
        array = gather(clouds(points), len(rows))
    notes = [*found.notes]
    if len(rows) < found.count:
        notes.append(
            f"Took the {len(rows)} of {found.count} shapes that are of the chosen classes."
        )
    if points:
        notes.append(f"Each shape was sampled to {points} points.")
    if normalize:
        notes.append("Each cloud was centred and scaled to the unit sphere.")
    return Dataset(
        array,
        None if found.labels is None else found.labels[rows],
        found.class_names,
        up_axis or _shared_axis(axes_of_files),
        found.names and tuple(found.names[row] for row in rows),
        tuple(notes),
        faces or None,
        mirrored=found.mirrored and up_axis == found.up_axis,
        is_modelnet=found.is_modelnet,
        normalization=spheres if normalize else None,
    )


def _shared_axis(examples: dict[str | None, str]) -> str | None:
    """The upright axis that the files' formats define, from a file's name for each axis seen."""
    known = [f"{name} is {axis} up" for axis, name in examples.items() if axis]
    if len(known) > 1:
        raise ValueError(
            f"By their formats, {known[0]} and {known[1]}. Load them apart or, if they do share "
            "an upright axis, give it with `up_axis`."
        )
    return next(iter(examples)) if len(examples) == 1 else None


def _rows_of(source: Source, classes: Sequence[str] | None) -> np.ndarray:
    if not source.count:
        raise ValueError("The data holds no shapes.")
    if classes is None:
        return np.arange(source.count)
    if source.class_names is None or source.labels is None:
        raise ValueError("Classes can be chosen only from data that names its classes.")
    chosen, present = find_names(classes, source.class_names), np.unique(source.labels)
    if lacking := [name for name, i in zip(classes, chosen, strict=True) if i not in present]:
        others = ", ".join(source.class_names[label] for label in present)
        raise ValueError(f"The data has no {', '.join(lacking)}, only {others}.")
    return np.flatnonzero(np.isin(source.labels, chosen))


def _open(source: PathLike | Sequence[PathLike], split: str, extras: Sequence[str]) -> Source:
    given = [source] if isinstance(source, str | os.PathLike) else list(source)
    name = os.fspath(given[0]) if len(given) == 1 else ""
    if re.fullmatch(r"[a-z]\w*(/\w+)?(:[\d.*]+)?", name) and not Path(name.split("/")[0]).exists():
        return tfds_source(name, split, extras)
    paths = [path for pattern in given for path in _matches(Path(pattern).expanduser())]
    suffixes = {path.suffix.lower() for path in paths}
    if len(paths) == 1 and paths[0].is_dir():
        root = _absolute(paths[0])
        files = list(folders.walk(root))
        found = recognition.recognised_source(root, files, split, extras)
        return found or folders.folder_source(root, files, split)
    if subfolders := [path for path in paths if path.is_dir()]:
        raise ValueError(
            f"{subfolders[0]} is a folder among other paths. Give files, or one folder."
        )
    if len(paths) == 1 and suffixes == {".npz"}:
        return arrays.npz_source(paths[0], split, extras)
    if len(paths) == 1 and suffixes == {".npy"} and (found := arrays.npy_source(paths[0])):
        return found
    if paths and suffixes <= set(arrays.HDF5_SUFFIXES):
        return recognition.named_shards_source(list(map(_absolute, paths)), split, extras)
    return folders.files_source(paths)


def _absolute(path: Path) -> Path:
    """Without `..`, but with its links, since their names tell splits and releases apart."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _matches(path: Path) -> list[Path]:
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    if not matches:
        raise FileNotFoundError(f"There is no file or folder {path}.")
    return matches
