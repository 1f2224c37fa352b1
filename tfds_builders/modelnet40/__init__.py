"""The `modelnet40` dataset."""

from tfds_builders.modelnet40.modelnet40_dataset_builder import Builder

__all__ = ["Builder"]
