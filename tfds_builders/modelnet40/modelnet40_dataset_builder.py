"""ModelNet40."""

from pathlib import Path

from isorobust.data import catalog
from tfds_builders import modelnet
from tfds_builders.release import Listing, Release, ReleaseBuilder, list_shards, pointnet_shards

COUNTS = {"train": 9843, "test": 2468}


def _list_hdf5(folder: Path, split: str) -> Listing:
    return list_shards(pointnet_shards(folder, split, with_parts=False), {"points": "data"})


class Builder(ReleaseBuilder):
    """CAD models of 40 classes."""

    name = "modelnet40"
    CLASS_NAMES = catalog.MODELNET40
    HOMEPAGE = modelnet.HOMEPAGE
    TERMS = modelnet.TERMS
    BUILDER_CONFIGS = (
        modelnet.raw_release(
            CLASS_NAMES, COUNTS, "http://modelnet.cs.princeton.edu/ModelNet40.zip"
        ),
        Release(
            name="hdf5",
            description="2,048 points on the unit sphere, from modelnet40_ply_hdf5_2048.zip.",
            archive="modelnet40_ply_hdf5_2048.zip",
            counts=COUNTS | {"train": 9840},
            list_split=_list_hdf5,
            spread_first=True,
        ),
        modelnet.resampled_release(40, COUNTS),
    )
