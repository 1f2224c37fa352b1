"""TFDS's own checks, for every config, on the dummy data."""

import tensorflow_datasets as tfds

from tfds_builders import scanobjectnn


class BuilderTest(tfds.testing.DatasetBuilderTestCase):
    DATASET_CLASS = scanobjectnn.Builder
    SPLITS = {"train": 3, "test": 2}  # noqa: RUF012
