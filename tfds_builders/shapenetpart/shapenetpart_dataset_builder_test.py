"""TFDS's own checks, for every config, on the dummy data."""

import tensorflow_datasets as tfds

from tfds_builders import shapenetpart


class BuilderTest(tfds.testing.DatasetBuilderTestCase):
    DATASET_CLASS = shapenetpart.Builder
    SPLITS = {"train": 3, "val": 1, "test": 2}  # noqa: RUF012
