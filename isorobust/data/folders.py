"""Shapes in loose files, with or without a folder per class."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from isorobust.data.files import READERS, read_shape
from isorobust.data.labels import are_indices
from isorobust.data.source import Source
from isorobust.data.splits import SPLITS, files_of_split, split_named

INSPECTED_BYTES = 1000


def visible(folder: Path) -> list[Path]:
    """The folder's entries in order, without those that operating systems leave behind."""
    litter = ("__macosx", "thumbs.db", "desktop.ini")
    entries = (e for e in folder.iterdir() if e.name[0] != "." and e.name.lower() not in litter)
    return sorted(entries, key=lambda entry: entry.name)


def walk(folder: Path) -> Iterator[Path]:
    """The visible files at any depth, in order."""
    for entry in visible(folder):
        yield from walk(entry) if entry.is_dir() else [entry]


def is_shape(file: Path) -> bool:
    """Whether the file has a shape's ending, and is not a README or a licence."""
    if file.suffix.lower() == ".txt" and re.match(r"readme|licen[cs]e", file.name, re.IGNORECASE):
        with file.open("rb") as text:  # It may be the scan of a licence plate.
            start = text.read(INSPECTED_BYTES)
        return len(re.findall(rb"\d", start)) > len(re.findall(rb"[A-Za-z]", start))
    return file.suffix.lower() in READERS


def passed_over(root: Path, files: Collection[Path], reason: str) -> tuple[str, ...]:
    """A note on the files that are not used, if there are any."""
    listed = ", ".join(str(file.relative_to(root)) for file in sorted(files)[:3])
    return (f"Passed over {len(files)} files that are {reason}: {listed}.",) if files else ()


def files_source(paths: Sequence[Path]) -> Source:
    """One shape per file."""
    return Source(
        lambda rows: (read_shape(paths[row]) for row in rows),
        len(paths),
        names=tuple(map(str, paths)),
        raw=True,
    )


def folder_source(root: Path, files: Sequence[Path], split: str) -> Source:
    """From all the files under `root`: `class/[split/]file`, `split/class/file`, or unlabelled."""
    root = _unwrapped(root)
    depth = len(root.parts)
    folders = {file: file.parts[depth:-1] for file in files if is_shape(file)}
    if not folders:
        raise ValueError(f"{root} holds no shapes. The known endings are {', '.join(READERS)}.")
    splits_first = _splits_come_first(set(folders.values()))
    classes, splits = {}, {}
    for file, parts in folders.items():
        first = int(splits_first and bool(split_named(parts[:1])))
        classes[file] = parts[first] if len(parts) > first else None
        splits[file] = split_named(parts[:1] if first else parts[1:])
    class_names = tuple(sorted({name for name in classes.values() if name}))
    used = [file for file in folders if classes[file] or not class_names]
    if not any(splits[file] for file in used):
        # Splits that hold no classes are not to be dropped for the sake of one stray folder.
        used += [file for file in folders if splits[file]]
    if class_names and split == "all":
        used = [file for file in used if classes[file]]
    chosen = files_of_split(root, used, [splits[file] for file in used], split)

    index = int if are_indices(class_names) else class_names.index
    others = {file for file in files if file.parts[:depth] == root.parts} - set(used)
    return dataclasses.replace(
        files_source(chosen),
        labels=np.array([index(str(classes[file])) for file in chosen]) if class_names else None,
        class_names=None if are_indices(class_names) else class_names,
        names=tuple(file.relative_to(root).as_posix() for file in chosen),
        notes=passed_over(root, others, "not shapes of a class"),
    )


def _splits_come_first(folders: Collection[tuple[str, ...]]) -> bool:
    """Whether a top folder named like a split is one. Among cars and buses, `train` is a class."""
    nested = [parts for parts in folders if parts]
    like_splits = [parts for parts in nested if split_named(parts[:1])]
    others = [parts for parts in nested if not split_named(parts[:1])]
    if not others:
        return True
    if all(split_named(parts[1:2]) for parts in nested):
        return False
    # A split of an unknown name, such as `eval`, has the class folders that `train` has.
    shared = {parts[1:2] for parts in like_splits} & {parts[1:2] for parts in others}
    return len({split_named(parts) for parts in like_splits}) > 1 or len(shared - {()}) > 1


def _unwrapped(root: Path) -> Path:
    """The folder inside the single folder that unpacking an archive adds."""
    entries = [entry for entry in visible(root) if entry.is_dir() or is_shape(entry)]
    if len(entries) != 1 or not entries[0].is_dir() or entries[0].name.lower() in SPLITS:
        return root
    inner = [entry for entry in visible(entries[0]) if entry.is_dir()]
    # A lone class has only files, or splits that have only files.
    deeper = [e for folder in inner if folder.name.lower() in SPLITS for e in visible(folder)]
    is_class = all(f.name.lower() in SPLITS for f in inner) and not any(map(Path.is_dir, deeper))
    return root if is_class else _unwrapped(entries[0])
