"""Gives a model the user's data in its own class order and upright axis."""

from collections.abc import Sequence
from typing import Any

from isorobust.attacks import inputs
from isorobust.data import Dataset, built_in_animals, built_in_shapes
from isorobust.estimators import Estimator
from isorobust.geometry.meshes import checked_faces_of_each


def matched_data(
    victim: Estimator,
    x: Any,
    y: Any,
    class_names: Sequence[str] | None,
    up_axis: str | None,
    normals: bool,
    faces: Any = None,
) -> Dataset:
    """The clouds and labels, checked, as the model must get them."""
    if class_names is None:
        class_names = getattr(victim.fn, "class_names", None)
    up_axis = up_axis or getattr(victim.fn, "up_axis", None)
    x = built_in(victim.takes_faces) if x is None else x
    data = x if isinstance(x, Dataset) else Dataset(x)
    data = data.matched(class_names, up_axis, normals)
    clouds, y = inputs.as_clouds(data.clouds), data.labels if y is None else y
    if not len(clouds):
        raise ValueError("An audit needs at least one cloud.")
    faces = checked_faces_of_each(inputs.on_host(data.faces if faces is None else faces), clouds)
    num_classes = victim.prepare(clouds, faces).num_classes
    notes = data.notes
    if data.class_names and num_classes not in (None, len(data.class_names)):
        notes += (
            f"The model has {num_classes} outputs and there are {len(data.class_names)} class "
            "names. If their order is not the model's, give its own with `class_names`.",
        )
    labels = None if y is None else inputs.as_labels(y, len(clouds), num_classes)
    return Dataset(
        clouds, labels, data.class_names, up_axis or data.up_axis, notes=notes, faces=faces
    )


def built_in(meshes: bool, **options: Any) -> Dataset:
    """What is audited when no data is given."""
    if not meshes:
        return built_in_shapes(**options)
    animals = built_in_animals(15, seed=options.get("seed", 0))
    return Dataset(animals.vertices, animals.labels, animals.class_names, "z", faces=animals.faces)
