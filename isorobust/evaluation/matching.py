"""Brings a model and the user's data together: one class order, and the data's frame."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from isorobust import storage
from isorobust.attacks import inputs
from isorobust.data import Dataset, built_in_animals, built_in_shapes
from isorobust.estimators import Estimator
from isorobust.estimators.reoriented import reoriented
from isorobust.geometry.meshes import checked_faces_of_each
from isorobust.geometry.normals import has_normals
from isorobust.geometry.padding import real_rows

MODELNET_SIZES = (10, 40)


@dataclasses.dataclass(frozen=True, eq=False)
class Match:
    """A model and the data that it is to be tested on.

    Attributes:
        model: As the user gave it.
        data: Checked, in the user's frame, with labels in the model's order.
        up_axis: The model's, if known.
        axis_change: The matrix from the data's frame to the model's, if they differ.
        normals: Whether columns 3 to 5 are normals.
        by_name: Whether the labels were matched by the names of the classes.
    """

    model: Estimator
    data: Dataset
    up_axis: str | None
    axis_change: np.ndarray | None
    normals: bool
    by_name: bool

    @property
    def victim(self) -> Estimator:
        """The model as it takes clouds in the data's frame."""
        return reoriented(self.model, self.axis_change, self.normals)


def match(
    model: Estimator,
    x: Any,
    y: Any,
    *,
    faces: Any = None,
    class_names: Sequence[str] | None = None,
    up_axis: str | None = None,
    mirrored: bool | None = None,
    normals: bool | None = None,
) -> Match:
    """Checks the data, and notes what was done to it. The arguments are those of `audit`."""
    x = built_in(model.takes_faces) if x is None else x
    data = x if isinstance(x, Dataset) else Dataset(x)
    if (up_axis or mirrored) and not data.up_axis:
        raise ValueError(
            "The model's upright axis can be matched only to the data's, which is not known. Give "
            "--up_axis, or in Python a Dataset(clouds, labels, up_axis=...)."
        )
    if class_names is None:
        class_names = getattr(model.fn, "class_names", None)
    by_name = class_names is not None and bool(data.class_names) and y is None
    data = data.matched(class_names, None)
    clouds, y = inputs.as_model_input(data.clouds), data.labels if y is None else y
    if not len(clouds):
        raise ValueError("An audit needs at least one cloud.")
    faces = checked_faces_of_each(inputs.on_host(data.faces if faces is None else faces), clouds)

    up_axis = up_axis or getattr(model.fn, "up_axis", None)
    mirrored = getattr(model.fn, "mirrored", None) if mirrored is None else mirrored
    if mirrored and not up_axis:
        raise ValueError("A mirrored model also needs its upright axis: give --model_up_axis.")
    change, rotates_normals = data.axis_change_to(up_axis, mirrored), has_normals(clouds, normals)
    num_classes = reoriented(model, change, rotates_normals).prepare(clouds, faces).num_classes

    notes = [*data.notes]
    if change is not None:
        how = "rotated" if np.linalg.det(change) > 0 else "mirrored"
        notes.append(
            f"The data is {data.up_axis} up and the model {up_axis} up, so each cloud is {how} on "
            "its way into the model. All angles and shapes here are in the data's frame."
        )
        # Arrays of the user's own do not say whether they were made from a release.
        may_be_modelnet = num_classes in MODELNET_SIZES and data.normalization is None
        if how == "rotated" and may_be_modelnet and not data.is_modelnet:
            flag = "--mirrored for data" if up_axis == "z" else "--model_mirrored for a model"
            notes[-1] += f" ModelNet's y-up releases are mirror images: give {flag} made from one."
    elif up_axis and not data.up_axis and isinstance(x, Dataset):
        notes.append(f"The data was taken to be {up_axis} up, as the model is: see --up_axis.")
    elif data.up_axis and not up_axis:
        notes.append(
            f"The model was taken to be {data.up_axis} up, as the data is: see --model_up_axis."
        )
    if rotates_normals and normals is None:
        notes.append("Columns 3 to 5 have unit length, so they were rotated as normals.")
    if padded := sum(not rows.all() for rows in real_rows(clouds, faces)):
        notes.append(f"{padded:,} shapes are padded with rows of zeros, which no attack moves.")
    if data.class_names and num_classes not in (None, len(data.class_names)):
        notes.append(
            f"The model has {num_classes} outputs and there are {len(data.class_names)} class "
            "names. If their order is not the model's, give its own with `class_names`."
        )
    data = dataclasses.replace(
        data,
        clouds=clouds,
        labels=None if y is None else inputs.as_labels(y, len(clouds), num_classes),
        class_names=data.class_names and tuple(storage.readable(str(n)) for n in data.class_names),
        up_axis=data.up_axis or up_axis,
        notes=tuple(map(storage.readable, notes)),
        faces=faces,
    )
    return Match(model, data, up_axis, change, rotates_normals, by_name)


def built_in(meshes: bool, **options: Any) -> Dataset:
    """What is audited when no data is given."""
    if not meshes:
        return built_in_shapes(**options)
    animals = built_in_animals(15, seed=options.get("seed", 0))
    return Dataset(animals.vertices, animals.labels, animals.class_names, "z", faces=animals.faces)
