"""The classifiers whose weights ship with the package."""

from importlib import resources

import numpy as np

from isorobust import storage
from isorobust.models.classifier import CloudClassifier
from isorobust.models.pointnet import PointNet

ARCHITECTURES: dict[str, type[CloudClassifier]] = {"pointnet": PointNet}
PRETRAINED = ("pointnet",)
WEIGHTS_VERSION = 1


def load_pretrained(name: str = "pointnet") -> CloudClassifier:
    """A new copy of a classifier trained on ModelNet40.

    It expects clouds that are centred, scaled to the unit sphere and z up, and has the attributes
    `class_names` and `up_axis`.
    """
    if name not in PRETRAINED:
        raise ValueError(f"No pretrained model {name!r}. Choose from: {', '.join(PRETRAINED)}.")
    with resources.as_file(resources.files(__package__) / "weights" / f"{name}.npz") as path:
        return load_half_precision(path)


def save_half_precision(model: CloudClassifier, path: storage.PathLike) -> None:
    """Writes a classifier in the format of the shipped weights, at half the size."""
    architecture = next(name for name, cls in ARCHITECTURES.items() if type(model) is cls)
    # Vectors stay whole: they take no room, and a variance can exceed half precision's range.
    weights = [w.astype(np.float16) if w.ndim > 1 else w for w in model.get_weights()]
    arrays = {f"weight_{index}": weight for index, weight in enumerate(weights)}
    about = {"class_names": model.class_names, "up_axis": model.up_axis}
    storage.save_arrays(
        path, "weights", WEIGHTS_VERSION, {"architecture": architecture, **about, **arrays}
    )


def load_half_precision(path: storage.PathLike) -> CloudClassifier:
    """Reads a file of `save_half_precision`."""
    arrays = storage.load_arrays(path, "weights", WEIGHTS_VERSION)
    names = arrays["class_names"].tolist()
    model = ARCHITECTURES[str(arrays["architecture"])](len(names), names, str(arrays["up_axis"]))
    model.set_weights([arrays[f"weight_{index}"] for index in range(len(model.weights))])
    return model
