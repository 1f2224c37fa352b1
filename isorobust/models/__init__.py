"""Keras networks. They use `keras.ops` alone, so they also run on the JAX back end."""

from isorobust.models.pointnet import PointNet
from isorobust.models.pretrained import ARCHITECTURES, PRETRAINED, load_pretrained

__all__ = ["ARCHITECTURES", "PRETRAINED", "PointNet", "load_pretrained"]
