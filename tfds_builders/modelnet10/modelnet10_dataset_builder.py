"""ModelNet10."""

from isorobust.data import catalog
from tfds_builders import modelnet
from tfds_builders.release import ReleaseBuilder

COUNTS = {"train": 3991, "test": 908}
URL = "http://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip"


class Builder(ReleaseBuilder):
    """CAD models of 10 classes of furniture."""

    name = "modelnet10"
    CLASS_NAMES = catalog.MODELNET10
    HOMEPAGE = modelnet.HOMEPAGE
    TERMS = modelnet.TERMS
    BUILDER_CONFIGS = (
        modelnet.raw_release(CLASS_NAMES, COUNTS, URL),
        modelnet.resampled_release(10, COUNTS),
    )
