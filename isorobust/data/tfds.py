"""Datasets of TensorFlow Datasets, by name."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from isorobust.data.files import Shape
from isorobust.data.releases import RELEASES
from isorobust.data.source import Source


def tfds_source(name: str, split: str, extras: Collection[str] = ()) -> Source:
    """Builds the dataset if need be. It must have the features `points` or `pc`, and `label`."""
    builder = _builder(name, extras)
    features = builder.info.features
    key = next((key for key in ("points", "pc") if key in features), None)
    if key is None or "label" not in features:
        raise ValueError(f"{name} is no point-cloud dataset: it has {', '.join(features)}.")
    builder.download_and_prepare()
    if split.partition("[")[0] not in (*builder.info.splits, "all"):
        raise ValueError(f"{name} has no split {split!r}, only {', '.join(builder.info.splits)}.")
    examples = builder.as_dataset(split=split, shuffle_files=False)
    keys = [key, *[k for k in ("normals", "normal") if k in features and "normals" in extras][:1]]

    def column(feature: str) -> np.ndarray:
        return np.concatenate(
            list(examples.map(lambda e: e[feature]).batch(4096).as_numpy_iterator())
        )

    def read(rows: np.ndarray) -> Iterator[Shape]:
        wanted = set(rows)
        stored = examples.map(lambda example: [example[k] for k in keys]).as_numpy_iterator()
        for row, (cloud, *normals) in enumerate(stored):
            if row in wanted:
                yield Shape(cloud, normals=normals[0] if normals and len(normals[0]) else None)

    labels = column("label")
    # Stored metadata is loaded by `items`, but not by `get`.
    metadata = {} if builder.info.metadata is None else dict(builder.info.metadata.items())
    return Source(
        read,
        len(labels),
        labels,
        tuple(features["label"].names),
        metadata.get("up_axis"),
        names=tuple(name.decode() for name in column("name")) if "name" in features else None,
        notes=tuple(metadata.get("notes", ())),
        mirrored=metadata.get("mirrored", False),
        is_modelnet=builder.name in ("modelnet10", "modelnet40"),
        raw=metadata.get("raw", False),
        spread_first=metadata.get("spread_first", False),
    )


def _builder(name: str, extras: Collection[str]) -> Any:
    import tensorflow_datasets as tfds

    from isorobust.data.releases.builder import builder_of

    dataset, options = tfds.core.naming.parse_builder_name_kwargs(name)
    if dataset.name in RELEASES:
        return builder_of(dataset.name, extras, **options)
    try:
        return tfds.builder(name)
    except tfds.core.DatasetNotFoundError as error:
        raise FileNotFoundError(
            f"There is no file or folder {name}, and no dataset of that name. isorobust's datasets "
            f"are {', '.join(RELEASES)}."
        ) from error
