"""Shapes in loose files, with or without a folder per class."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from isorobust.data.arrays import HDF5_SUFFIXES, hdf5_source
from isorobust.data.files import READERS, read_shape
from isorobust.data.source import Source

# The names that a split's folder or shard goes by.
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
}


def visible(folder: Path) -> list[Path]:
    """The folder's entries in order, without those that operating systems leave behind."""
    litter = ("__macosx", "thumbs.db", "desktop.ini")
    entries = (e for e in folder.iterdir() if e.name[0] != "." and e.name.lower() not in litter)
    return sorted(entries, key=lambda entry: entry.name)


def files_source(paths: Sequence[Path]) -> Source:
    """One shape per file."""
    return Source(
        lambda rows: (read_shape(paths[row]) for row in rows),
        len(paths),
        names=tuple(map(str, paths)),
        raw=True,
    )


def folder_source(root: Path, split: str) -> Source:
    """HDF5 shards, `class/[split/]file`, `split/class/file`, or unlabelled files."""
    root = _unwrapped(root)
    files = list(_walk(root))
    shapes = [file for file in files if _is_shape(file)]
    shards = [file for file in files if file.suffix.lower() in HDF5_SUFFIXES]
    # The HDF5 releases come with lists of names as text.
    beside = {root, *(shard.parent for shard in shards)}
    if shards and all(shape.suffix == ".txt" and shape.parent in beside for shape in shapes):
        words = [re.split(r"[^a-z]+", str(shard.relative_to(root)).lower()) for shard in shards]
        return hdf5_source(_of_split(root, shards, list(map(_split_of, words)), split), split)

    folders = {file: file.relative_to(root).parts[:-1] for file in shapes}
    classes = {f: next((p for p in folders[f] if p.lower() not in SPLITS), None) for f in shapes}
    class_names = tuple(sorted({name for name in classes.values() if name}))
    used = [file for file in shapes if classes[file] or not class_names]
    if not used:
        raise ValueError(f"{root} holds no shapes. The known endings are {', '.join(READERS)}.")
    chosen = _of_split(root, used, [_split_of(folders[file]) for file in used], split)

    notes = []
    if others := sorted(set(files) - set(used)):
        listed = ", ".join(str(file.relative_to(root)) for file in others[:3])
        notes.append(f"Passed over {len(others)} files that are not shapes of a class: {listed}.")
    # Folders named 0, 1, 2 are the labels themselves, which sorting would get wrong from 10 on.
    are_indices = all(re.fullmatch(r"\d{1,4}", name) for name in class_names)
    index = int if are_indices else class_names.index
    return dataclasses.replace(
        files_source(chosen),
        labels=np.array([index(str(classes[file])) for file in chosen]) if class_names else None,
        class_names=None if are_indices else class_names,
        up_axis=_known_up_axis(root, chosen[0]),
        mirrored=_known_up_axis(root, chosen[0]) == "y",
        names=tuple(file.relative_to(root).as_posix() for file in chosen),
        notes=tuple(notes),
    )


def _known_up_axis(root: Path, file: Path) -> str | None:
    name = root.resolve().name.lower()
    if name == "modelnet40_normal_resampled":
        return "y"
    return "z" if name.startswith("modelnet") and file.suffix == ".off" else None


def _is_shape(file: Path) -> bool:
    is_prose = re.match(r"readme|licen[cs]e", file.name, re.IGNORECASE)
    return file.suffix.lower() in READERS and not is_prose


def _walk(folder: Path) -> Iterator[Path]:
    for entry in visible(folder):
        yield from _walk(entry) if entry.is_dir() else [entry]


def _unwrapped(root: Path) -> Path:
    """The folder inside the single folder that unpacking an archive adds."""
    entries = [entry for entry in visible(root) if entry.is_dir() or _is_shape(entry)]
    if len(entries) != 1 or not entries[0].is_dir() or entries[0].name.lower() in SPLITS:
        return root
    inner = [entry for entry in visible(entries[0]) if entry.is_dir()]
    # A lone class has only files, or splits that have only files.
    deeper = [e for folder in inner if folder.name.lower() in SPLITS for e in visible(folder)]
    is_class = all(f.name.lower() in SPLITS for f in inner) and not any(map(Path.is_dir, deeper))
    return root if is_class else _unwrapped(entries[0])


def _split_of(words: Sequence[str]) -> str | None:
    return next((SPLITS[word.lower()] for word in words if word.lower() in SPLITS), None)


def _of_split(root: Path, files: list[Path], splits: list[str | None], split: str) -> list[Path]:
    """The files of one split, or all if they are not split."""
    if split == "all" or not any(splits):
        return files
    if None in splits:
        raise ValueError(
            f"{files[splits.index(None)]} is in no split, unlike other files. Move it, or choose "
            "the split 'all'."
        )
    if SPLITS.get(split) not in splits:
        present = ", ".join(sorted(set(filter(None, splits))))
        raise ValueError(f"{root} has no split {split!r}. Choose from: {present}, all.")
    return [file for file, name in zip(files, splits, strict=True) if name == SPLITS[split]]
