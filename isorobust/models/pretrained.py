"""The classifiers whose weights ship with the package."""

import functools
from collections.abc import Callable
from importlib import resources

import keras
import numpy as np

from isorobust import storage
from isorobust.models.chebnet import ChebNet
from isorobust.models.dgcnn import DGCNN
from isorobust.models.invariant import RotationInvariant
from isorobust.models.momentnet import MomentNet
from isorobust.models.pointnet import PointNet
from isorobust.models.pointnet2 import PointNet2
from isorobust.models.rscnn import RSCNN

ARCHITECTURES: dict[str, Callable[..., keras.Model]] = {
    "pointnet": PointNet,
    "pointnet2": PointNet2,
    "pointnet2_msg": functools.partial(PointNet2, multi_scale=True),
    "dgcnn": DGCNN,
    "rscnn": RSCNN,
    "momentnet": MomentNet,
    "chebnet": ChebNet,
    "invariant": lambda *about: RotationInvariant(MomentNet(*about), reflections=True),
}
PRETRAINED = ("pointnet", "pointnet2", "dgcnn", "rscnn", "invariant", "chebnet")
WEIGHTS = resources.files(__package__) / "weights"
WEIGHTS_VERSION = 2  # Version 1 has no `mirrored`.


def load_pretrained(name: str = "pointnet") -> keras.Model:
    """A new copy of a classifier, with the attributes `class_names`, `up_axis` and `mirrored`.

    `"chebnet"` takes meshes, and knows the built-in animals. The others know ModelNet40, and expect
    clouds that are centred, scaled to the unit sphere and z up.
    """
    if name not in PRETRAINED:
        raise ValueError(f"No pretrained model {name!r}. Choose from: {', '.join(PRETRAINED)}.")
    with resources.as_file(WEIGHTS / f"{name}.npz") as path:
        return load_half_precision(path)


def save_half_precision(model: keras.Model, architecture: str, path: storage.PathLike) -> None:
    """Writes a classifier in the format of the shipped weights, at half the size."""
    # Vectors stay whole: they take no room, and a variance can exceed half precision's range.
    weights = [w.astype(np.float16) if w.ndim > 1 else w for w in model.get_weights()]
    arrays = {f"weight_{index}": weight for index, weight in enumerate(weights)}
    about = {"class_names": model.class_names, "up_axis": model.up_axis}
    about |= {} if model.mirrored is None else {"mirrored": model.mirrored}
    storage.save_arrays(
        path, "weights", WEIGHTS_VERSION, {"architecture": architecture, **about, **arrays}
    )


def load_half_precision(path: storage.PathLike) -> keras.Model:
    """Reads a file of `save_half_precision`."""
    arrays = storage.load_arrays(path, "weights", WEIGHTS_VERSION)
    names = arrays["class_names"].tolist()
    about = names, str(arrays["up_axis"]), arrays.get("mirrored")
    model = ARCHITECTURES[str(arrays["architecture"])](len(names), *about)
    model.set_weights([arrays[f"weight_{index}"] for index in range(len(model.weights))])
    return model
