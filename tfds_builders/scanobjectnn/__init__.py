"""The `scanobjectnn` dataset."""

from tfds_builders.scanobjectnn.scanobjectnn_dataset_builder import Builder

__all__ = ["Builder"]
