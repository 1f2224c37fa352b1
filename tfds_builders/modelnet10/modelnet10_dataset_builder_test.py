"""TFDS's own checks, for every config, on the dummy data."""

import tensorflow_datasets as tfds

from tfds_builders import modelnet10


class BuilderTest(tfds.testing.DatasetBuilderTestCase):
    DATASET_CLASS = modelnet10.Builder
    SPLITS = {"train": 3, "test": 2}  # noqa: RUF012
