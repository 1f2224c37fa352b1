"""Tells which split a file is in, from its path."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

# The names that a split's folder or shard goes by.
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
}


def split_named(words: Iterable[str]) -> str | None:
    """The split that the first such word names."""
    return next((SPLITS[word.lower()] for word in words if word.lower() in SPLITS), None)


def split_of_shard(path: Path) -> str | None:
    """The split in the file's name, or else in that of the nearest folder in `path`."""
    return split_named(word for part in path.parts[::-1] for word in re.split("[^A-Za-z]+", part))


def checked_split(owner: object, split: str, present: Collection[str]) -> str:
    """The usual name of a split that the data has."""
    if SPLITS.get(split) not in present:
        choices = ", ".join([*sorted(present), "all"])
        raise ValueError(f"{owner} has no split {split!r}. Choose from: {choices}.")
    return SPLITS[split]


def files_of_split(
    root: Path, files: Sequence[Path], splits: Sequence[str | None], split: str
) -> list[Path]:
    """The files of one split, or all if they are not split."""
    if split == "all" or not any(splits):
        return list(files)
    if None in splits:
        raise ValueError(
            f"{files[splits.index(None)]} is in no split, unlike other files. Move it, or choose "
            "the split 'all'."
        )
    split = checked_split(root, split, set(filter(None, splits)))
    return [file for file, name in zip(files, splits, strict=True) if name == split]
