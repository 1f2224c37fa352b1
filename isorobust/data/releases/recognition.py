"""Recognises the releases among the user's files."""

import dataclasses
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from isorobust.data.arrays import HDF5_SUFFIXES, hdf5_source
from isorobust.data.folders import is_shape
from isorobust.data.releases import modelnet, scanobjectnn, shapenetpart
from isorobust.data.releases.release import Release, Splits, shards_source
from isorobust.data.source import Source, joined
from isorobust.data.splits import SPLITS, checked_split, files_of_split, split_of_shard

# Where a folder fits two, the first is taken. Meshes of ModelNet10's classes alone are ModelNet10,
# while the resampled folder holds both sets.
FILE_RELEASES = (
    modelnet.RAW_10,
    modelnet.RAW_40,
    modelnet.RESAMPLED_40,
    modelnet.RESAMPLED_10,
    shapenetpart.NORMAL,
    shapenetpart.POINTS,
)
FILE_SUFFIXES = (".off", ".txt", ".pts")


def recognised_source(
    root: Path, files: Sequence[Path], split: str, extras: Collection[str]
) -> Source | None:
    """The release or the HDF5 shards among all the files under `root`, if there are any."""
    shards = [file for file in files if file.suffix.lower() in HDF5_SUFFIXES]
    shapes = [file for file in files if is_shape(file)]
    if shards and not _apart_from(shapes, {shard.parent for shard in shards}):
        splits = [split_of_shard(shard.relative_to(root)) for shard in shards]
        return _shards(root, shards, splits, split, extras)
    # A release keeps its shapes one or two folders down.
    parents = {file.parent for file in shapes if file.suffix.lower() in FILE_SUFFIXES}
    candidates = {folder for parent in parents for folder in parent.parents[:2]}
    for folder in sorted(folder for folder in candidates if folder.is_relative_to(root)):
        for release in FILE_RELEASES:
            if found := release.find(folder, extras):
                depth = len(folder.parts)
                outside = [file for file in shapes + shards if file.parts[:depth] != folder.parts]
                if others := _apart_from(outside, [folder]):
                    raise ValueError(
                        f"{root} holds {release.name} in {folder}, and other data such as "
                        f"{others[0]}. Give the folder of the one that you mean."
                    )
                return _split_of(release, folder, found, split)
    return None


def named_shards_source(paths: Sequence[Path], split: str, extras: Collection[str]) -> Source:
    """Shards that the user named. `split` chooses among them if they are of several splits."""
    root = Path(os.path.commonpath([path.parent for path in paths]))
    splits = [split_of_shard(path.relative_to(root)) for path in paths]
    if len(set(splits) - {None}) < 2:
        splits = [None] * len(paths)
    return _shards(root, paths, splits, split, extras)


def _apart_from(files: Sequence[Path], folders: Collection[Path]) -> list[Path]:
    """These files, without the lists and notes that lie in or above such folders as text."""
    above = {place for folder in folders for place in (folder, *folder.parents)}
    return [file for file in files if file.suffix.lower() != ".txt" or file.parent not in above]


def _split_of(release: Release, folder: Path, found: Splits, split: str) -> Source:
    if split != "all" and "all" in found:
        raise ValueError(
            f"{folder} is {release.name} without its split lists. Put them back, or choose the "
            "split 'all' to take training and test shapes alike."
        )
    if split == "all":
        counts = {name: 0 for name in release.counts if "all" not in found}
    else:
        split = checked_split(folder, split, found)
        found, counts = {split: found[split]}, {}
    counts |= {name: source.count for name, source in found.items()}
    return _as_release(release, joined(list(found.values())), counts)


def _as_release(release: Release, source: Source, counts: dict[str, int]) -> Source:
    notes = (f"The data was recognised as {release.name}.", *release.shortfall(counts))
    return dataclasses.replace(release.described(source), notes=notes + source.notes)


def _shards(
    root: Path,
    paths: Sequence[Path],
    splits: Sequence[str | None],
    split: str,
    extras: Collection[str],
) -> Source:
    releases = [_release_of(path) for path in paths]
    _refuse_to_mix(paths, releases)
    chosen, release = files_of_split(root, paths, splits, split), releases[0]
    if release is None:
        # Others write their own data in the layout and axes of the PointNet releases.
        is_y_up = chosen[0].name.startswith("ply_data_") or scanobjectnn.MARK in chosen[0].name
        source = hdf5_source(chosen, split, extras)
        return dataclasses.replace(source, up_axis="y" if is_y_up else None)
    source = shards_source(chosen, split, extras)
    held = {split_of_shard(Path(path.name)) for path in chosen}
    return _as_release(release, source, {str(*held): source.count} if len(held) == 1 else {})


def _release_of(shard: Path) -> Release | None:
    if modelnet.is_shard(shard):
        return modelnet.HDF5_40
    return shapenetpart.HDF5 if shapenetpart.is_shard(shard) else scanobjectnn.release_of(shard)


def _refuse_to_mix(paths: Sequence[Path], releases: Sequence[Release | None]) -> None:
    """A variant or a second copy repeats the objects, and another set has other classes."""
    kinds: dict[object, Path] = {}
    for path, release in zip(paths, releases, strict=True):
        place = tuple(part for part in path.parent.parts if part.lower() not in SPLITS)
        is_copy = release is not None or scanobjectnn.MARK in path.name
        kinds.setdefault(is_copy and (release, place, scanobjectnn.variant_of(path)), path)
    if len(kinds) > 1:
        first, second, *_ = kinds.values()
        _, mark, ending = first.name.partition(scanobjectnn.MARK)
        example = first.with_name(f"*{mark}{ending}" if mark else first.name)
        raise ValueError(
            f"{first} and {second} are of different datasets or variants, which cannot be joined. "
            f"Name the files of one, such as '{example}'."
        )
