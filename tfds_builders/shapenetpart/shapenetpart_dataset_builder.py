"""ShapeNetPart."""

from isorobust.data.releases.builder import ReleaseBuilder, configs_of


class Builder(ReleaseBuilder):
    """Shapes of 16 classes, each point labelled with one of 50 parts."""

    name = "shapenetpart"
    BUILDER_CONFIGS = configs_of(name)
