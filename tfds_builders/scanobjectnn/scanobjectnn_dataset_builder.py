"""ScanObjectNN."""

from isorobust.data.releases.builder import ReleaseBuilder, configs_of


class Builder(ReleaseBuilder):
    """Scans of real objects of 15 classes."""

    name = "scanobjectnn"
    BUILDER_CONFIGS = configs_of(name)
