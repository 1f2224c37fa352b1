"""The `shapenetpart` dataset."""

from tfds_builders.shapenetpart.shapenetpart_dataset_builder import Builder

__all__ = ["Builder"]
