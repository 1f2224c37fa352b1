"""Files, datasets and built-in shapes. None of this needs TensorFlow to import.

The Keras augmentation layers are in `isorobust.data.augmentation`.
"""

from isorobust.data.animals import built_in_animals
from isorobust.data.dataset import Dataset
from isorobust.data.files import Shape, read_shape, read_spectrum, write_shape
from isorobust.data.loading import load_dataset
from isorobust.data.procedural import built_in_shapes

__all__ = [
    "Dataset",
    "Shape",
    "built_in_animals",
    "built_in_shapes",
    "load_dataset",
    "read_shape",
    "read_spectrum",
    "write_shape",
]
