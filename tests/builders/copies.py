"""The builders' small copies of each release."""

from pathlib import Path

import pytest
import tensorflow_datasets as tfds

import tfds_builders

DUMMY = {
    name: Path(tfds_builders.__file__).parent / name / "dummy_data" for name in tfds_builders.NAMES
}


def build(name, manual_dir):
    builder = tfds.builder(name)
    with pytest.warns(UserWarning, match="partial"):
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(manual_dir=manual_dir)
        )
    return builder
