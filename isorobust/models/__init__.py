"""Keras networks. They use `keras.ops` alone, so they also run on the JAX back end."""

from isorobust.models.autoencoder import SpectralAutoencoder
from isorobust.models.chebnet import ChebNet
from isorobust.models.dgcnn import DGCNN
from isorobust.models.invariant import RotationInvariant
from isorobust.models.momentnet import MomentNet
from isorobust.models.pointnet import PointNet
from isorobust.models.pointnet2 import PointNet2
from isorobust.models.pretrained import ARCHITECTURES, PRETRAINED, load_pretrained
from isorobust.models.rscnn import RSCNN

__all__ = [
    "ARCHITECTURES",
    "DGCNN",
    "PRETRAINED",
    "RSCNN",
    "ChebNet",
    "MomentNet",
    "PointNet",
    "PointNet2",
    "RotationInvariant",
    "SpectralAutoencoder",
    "load_pretrained",
]
