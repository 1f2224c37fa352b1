"""TensorFlow Datasets builders for 3D classification. Importing this package registers them."""

from tfds_builders import modelnet10, modelnet40, scanobjectnn, shapenetpart

__all__ = ["NAMES", "modelnet10", "modelnet40", "scanobjectnn", "shapenetpart"]
NAMES = ("modelnet40", "modelnet10", "shapenetpart", "scanobjectnn")
