"""The `modelnet10` dataset."""

from tfds_builders.modelnet10.modelnet10_dataset_builder import Builder

__all__ = ["Builder"]
