"""Attacks on point-cloud classifiers. All keep the contract of `Attack`."""

from isorobust.attacks.base import Attack, Result
from isorobust.attacks.ctri import CTRI
from isorobust.attacks.isometry import IsometryResult
from isorobust.attacks.minimal_stretch import MinimalStretch
from isorobust.attacks.posterior import Posterior
from isorobust.attacks.tsi import TSI
from isorobust.attacks.worst_case_rotation import WorstCaseRotation

__all__ = [
    "CTRI",
    "TSI",
    "Attack",
    "IsometryResult",
    "MinimalStretch",
    "Posterior",
    "Result",
    "WorstCaseRotation",
]
