"""Datasets of TensorFlow Datasets, by name."""

from collections.abc import Iterator

import numpy as np

from isorobust.data.files import Shape
from isorobust.data.source import Source


def tfds_source(name: str, split: str, normals: bool) -> Source:
    """Builds the dataset if need be. It must have the features `points` or `pc`, and `label`."""
    import tensorflow_datasets as tfds

    import tfds_builders

    try:
        builder = tfds.builder(name)
    except tfds.core.DatasetNotFoundError as error:
        raise FileNotFoundError(
            f"There is no file or folder {name}, and no dataset of that name. isorobust's datasets "
            f"are {', '.join(tfds_builders.NAMES)}."
        ) from error
    features = builder.info.features
    key = next((key for key in ("points", "pc") if key in features), None)
    if key is None or "label" not in features:
        raise ValueError(f"{name} is no point-cloud dataset: it has {', '.join(features)}.")
    builder.download_and_prepare()
    if split.partition("[")[0] not in (*builder.info.splits, "all"):
        raise ValueError(f"{name} has no split {split!r}, only {', '.join(builder.info.splits)}.")
    examples = builder.as_dataset(split=split, shuffle_files=False)

    def column(feature: str) -> np.ndarray:
        return np.concatenate(
            list(examples.map(lambda e: e[feature]).batch(4096).as_numpy_iterator())
        )

    def read(rows: np.ndarray) -> Iterator[Shape]:
        wanted = set(rows)
        for row, example in enumerate(examples.as_numpy_iterator()):
            if row in wanted:
                yield Shape(example[key], normals=example.get("normals") if normals else None)

    labels, metadata = column("label"), builder.info.metadata or {}
    return Source(
        read,
        len(labels),
        labels,
        tuple(features["label"].names),
        metadata.get("up_axis"),
        names=tuple(name.decode() for name in column("name")) if "name" in features else None,
        notes=tuple(metadata.get("notes", ())),
        mirrored=builder.name.startswith("modelnet") and metadata.get("up_axis") == "y",
        raw=metadata.get("raw", False),
        spread_first=metadata.get("spread_first", False),
    )
