"""ModelNet40."""

from isorobust.data.releases.builder import ReleaseBuilder, configs_of


class Builder(ReleaseBuilder):
    """CAD models of 40 classes."""

    name = "modelnet40"
    BUILDER_CONFIGS = configs_of(name)
