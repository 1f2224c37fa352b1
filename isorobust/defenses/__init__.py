"""Adversarial training, certificates and input filters. See also `models.RotationInvariant`."""

from isorobust.defenses.filters import SOR, SRS
from isorobust.defenses.smoothing import RotationSmoothing
from isorobust.defenses.trainer import AdversarialTrainer

__all__ = ["SOR", "SRS", "AdversarialTrainer", "RotationSmoothing"]
