"""The variants of ScanObjectNN, which all hold the same objects."""

import dataclasses
import functools
from pathlib import Path

from isorobust.data import catalog
from isorobust.data.releases.release import Release, shard_keys, shard_splits

MARK = "_objectdataset"


def variant_of(path: Path) -> str:
    """How the shard's objects were perturbed, which is all that its name says beside the split."""
    return path.stem.partition(MARK)[2]


def release_of(path: Path) -> Release | None:
    """The variant that a shard belongs to, or None if it is not ScanObjectNN's."""
    if MARK not in path.name or not shard_keys(path, catalog.SCANOBJECTNN):
        return None
    # Only the folder's name tells the authors' splits apart, and whether there is background.
    return _CONFIGS.get((path.parent.name, variant_of(path)), _OTHER)


def _release(config: str, about: str, train: int, test: int, background: bool = True) -> Release:
    release: Release = Release(
        name=f"scanobjectnn/{config}",
        description=f"{about}, from h5_files.zip.",
        homepage="https://github.com/hkust-vgd/scanobjectnn",
        terms="Given on request by the authors, under the terms that they set then.",
        archive="h5_files.zip",
        class_names=catalog.SCANOBJECTNN,
        counts={"train": train, "test": test},
        find=functools.partial(shard_splits, is_own=lambda path: release_of(path) is release),
        extras=("mask",) if background else (),
        raw=True,
    )
    return release


BACKGROUND = _release("background", "Objects with their background", 2309, 581)
OBJECT_ONLY = _release("object_only", "Objects alone", 2309, 581, background=False)
HARDEST = _release(
    "hardest", "Shifted, rotated and scaled objects with their background", 11416, 2882
)
_OTHER = dataclasses.replace(BACKGROUND, name="scanobjectnn", counts={})
_CONFIGS = {
    ("main_split", ""): BACKGROUND,
    ("main_split_nobg", ""): OBJECT_ONLY,
    ("main_split", "_augmentedrot_scale75"): HARDEST,
}
