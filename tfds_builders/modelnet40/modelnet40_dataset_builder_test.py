"""TFDS's own checks, for every config, on the dummy data."""

import tensorflow_datasets as tfds

from tfds_builders import modelnet40


class BuilderTest(tfds.testing.DatasetBuilderTestCase):
    DATASET_CLASS = modelnet40.Builder
    SPLITS = {"train": 3, "test": 2}  # noqa: RUF012
