"""What is known about a published form of a dataset, and the parts that the readers share."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

import h5py
import numpy as np

from isorobust.data.arrays import HDF5_SUFFIXES, hdf5_source, names_beside, naming_errors
from isorobust.data.files import Shape
from isorobust.data.folders import passed_over, visible
from isorobust.data.labels import find_names
from isorobust.data.source import Source
from isorobust.data.splits import split_of_shard

# The shapes of each split that has any. Those of a copy without split lists are under "all".
Splits = dict[str, Source]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Release:
    """One published form of a dataset.

    Attributes:
        name: The TFDS name and config, such as `modelnet40/raw`.
        description: For the TFDS config.
        homepage: The dataset's.
        terms: Of its use.
        archive: The name of the file that its authors published.
        url: Where they did, if that host still answers.
        class_names: In label order.
        counts: The shapes in each split of a whole copy.
        find: From a folder, and the extras to read, to its splits. Empty for another folder.
        extras: What it has for each point, beside the coordinates.
        up_axis: `"y"` or `"z"`.
        mirrored: Whether the shapes are mirror images.
        meshes: Whether the shapes are meshes, which the builder samples.
        raw: Whether the shapes still have to be centred and scaled.
        spread_first: Whether a cloud's first points are an even sample of it.
        version: Of the records that the builder writes.
    """

    name: str
    description: str
    homepage: str
    terms: str
    archive: str
    url: str | None = None
    class_names: tuple[str, ...]
    counts: Mapping[str, int]
    find: Callable[[Path, Collection[str]], Splits]
    extras: Sequence[str] = ()
    up_axis: str = "y"
    mirrored: bool = False
    meshes: bool = False
    raw: bool = False
    spread_first: bool = False
    version: str = "1.0.0"

    def described(self, source: Source) -> Source:
        """Shapes of this release, with all that is known about them."""
        # A copy that lists its classes in an order of its own has labels in that order.
        names = source.class_names or self.class_names
        is_usual = find_names(names, self.class_names).tolist() == [*range(len(self.class_names))]
        return dataclasses.replace(
            source,
            class_names=self.class_names if is_usual else names,
            up_axis=self.up_axis,
            mirrored=self.mirrored,
            is_modelnet=self.name.startswith("modelnet"),
            raw=self.raw,
            spread_first=self.spread_first,
        )

    def shortfall(self, counts: Mapping[str, int]) -> tuple[str, ...]:
        """A note, if these splits do not have the official numbers of shapes."""
        official = {split: self.counts[split] for split in counts if split in self.counts}
        if all(counts[split] == count for split, count in official.items()):
            return ()
        found = ", ".join(f"{split} {counts[split]:,} of {n:,}" for split, n in official.items())
        return (f"This is a partial or altered copy of {self.name}: {found} shapes.",)


def listed_splits(
    folder: Path,
    files: Mapping[str, tuple[Path, int]],
    lists: Mapping[str, Iterable[str]],
    read: Callable[[Path, int], Shape],
) -> Splits:
    """The splits of a release that has a file for each shape.

    Args:
        folder: The copy of the release.
        files: The file and label of each shape that is present, by its name.
        lists: The names in each split. They may name shapes that are absent.
        read: From a file and its label to the shape.
    """
    present = {split: [n for n in dict.fromkeys(lists[split]) if n in files] for split in lists}
    unlisted = set(files).difference(*present.values())
    notes = passed_over(folder, [files[name][0] for name in unlisted], "in no split of the release")

    def source(names: Sequence[str]) -> Source:
        return Source(
            lambda rows: (read(*files[names[row]]) for row in rows),
            len(names),
            np.array([files[name][1] for name in names]),
            names=tuple(names),
            notes=notes,
        )

    return {split: source(names) for split, names in present.items() if names}


def files_in(folder: Path, suffix: str) -> list[Path]:
    """The files with this ending, of a folder that need not exist."""
    return [f for f in visible(folder) if f.suffix.lower() == suffix] if folder.is_dir() else []


def read_table(path: Path, columns: int, delimiter: str | None = None) -> np.ndarray:
    """One of the releases' own text files, as float32."""
    with naming_errors(path):
        table = np.loadtxt(path, np.float32, delimiter=delimiter, ndmin=2, encoding="utf-8-sig")
        if table.shape[1] != columns or not len(table):
            raise ValueError(f"it must have rows of {columns} numbers")
    return table


def shard_splits(folder: Path, extras: Collection[str], is_own: Callable[[Path], bool]) -> Splits:
    """The splits of a release of HDF5 shards."""
    paths = defaultdict(list)
    for path in visible(folder):
        split = split_of_shard(Path(path.name))
        if split and path.suffix.lower() in HDF5_SUFFIXES and is_own(path):
            paths[split].append(path)
    return {split: shards_source(shards, split, extras) for split, shards in paths.items()}


def shards_source(paths: Sequence[Path], split: str, extras: Collection[str]) -> Source:
    """Shards of a release. A shape is named by its shard and its row there."""
    source, names = hdf5_source(paths, split, extras), []
    for path in paths:
        with h5py.File(path, "r") as file:
            names += [f"{path.stem}_{row}" for row in range(len(file["data"]))]
    return dataclasses.replace(source, names=tuple(names))


def shard_keys(path: Path, class_names: Sequence[str]) -> set[str]:
    """The keys of a shard, or none if it is not labelled with these classes as the releases are."""
    own_names = names_beside(path)
    if own_names and (find_names(own_names, class_names) < 0).any():
        return set()
    with naming_errors(path), h5py.File(path, "r") as file:
        if not {"data", "label"} <= set(file) or "class_names" in file:
            return set()
        labels = np.asarray(file["label"])
        fits = labels.dtype.kind in "iuf" and (labels < len(class_names)).all()
        return set(file) if fits else set()
