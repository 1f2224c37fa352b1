"""ModelNet10."""

from isorobust.data.releases.builder import ReleaseBuilder, configs_of


class Builder(ReleaseBuilder):
    """CAD models of 10 classes of furniture."""

    name = "modelnet10"
    BUILDER_CONFIGS = configs_of(name)
