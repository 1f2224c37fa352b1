"""Shapes by their Laplacian eigenvalues. TensorFlow is imported only for tensors."""

from isorobust.spectral.bases import Bases
from isorobust.spectral.isospectralization import Isospectralization, isospectralize
from isorobust.spectral.spectra import Eigenbasis, eigenbasis, eigenvalues, stiffness_and_mass

__all__ = [
    "Bases",
    "Eigenbasis",
    "Isospectralization",
    "eigenbasis",
    "eigenvalues",
    "isospectralize",
    "stiffness_and_mass",
]
