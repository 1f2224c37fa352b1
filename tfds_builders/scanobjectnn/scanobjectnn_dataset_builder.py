"""ScanObjectNN."""

from pathlib import Path

from isorobust.data import catalog
from tfds_builders.release import Listing, Release, ReleaseBuilder, list_shards


def _release(
    name: str, about: str, suffix: str, counts: tuple[int, int], background: bool
) -> Release:
    def list_split(folder: Path, split: str) -> Listing:
        file = folder / f"{'training' if split == 'train' else split}_objectdataset{suffix}.h5"
        # The variants, and the authors' other splits, differ only in their folder's name.
        expected = "main_split" if background else "main_split_nobg"
        if folder.name != expected or not file.is_file():
            return {}
        return list_shards([file], {"points": "data"} | ({"mask": "mask"} if background else {}))

    return Release(
        name=name,
        description=f"{about}, from h5_files.zip.",
        archive="h5_files.zip",
        counts=dict(zip(("train", "test"), counts, strict=True)),
        list_split=list_split,
        extras=("mask",) if background else (),
        raw=True,
    )


class Builder(ReleaseBuilder):
    """Scans of real objects of 15 classes."""

    name = "scanobjectnn"
    CLASS_NAMES = catalog.SCANOBJECTNN
    HOMEPAGE = "https://github.com/hkust-vgd/scanobjectnn"
    TERMS = "Given on request by the authors, under the terms that they set then."
    BUILDER_CONFIGS = (
        _release("background", "Objects with their background", "", (2309, 581), True),
        _release("object_only", "Objects alone", "", (2309, 581), False),
        _release(
            "hardest",
            "Shifted, turned and scaled objects with their background",
            "_augmentedrot_scale75",
            (11416, 2882),
            True,
        ),
    )
