"""Attacks on classifiers of clouds and meshes. All keep the contract of `Attack`."""

from isorobust.attacks.base import Attack
from isorobust.attacks.carlini_wagner import CarliniWagner
from isorobust.attacks.ctri import CTRI
from isorobust.attacks.displacement import SurfaceResult
from isorobust.attacks.isometry import IsometryResult
from isorobust.attacks.minimal_stretch import MinimalStretch
from isorobust.attacks.pgd import PGD
from isorobust.attacks.point_add import PointAdd
from isorobust.attacks.point_drop import PointDrop
from isorobust.attacks.posterior import Posterior
from isorobust.attacks.result import Result
from isorobust.attacks.spectral_attack import SpectralAttack
from isorobust.attacks.tsi import TSI
from isorobust.attacks.universal import UniversalResult, UniversalSpectralAttack
from isorobust.attacks.worst_case_rotation import WorstCaseRotation

__all__ = [
    "CTRI",
    "PGD",
    "TSI",
    "Attack",
    "CarliniWagner",
    "IsometryResult",
    "MinimalStretch",
    "PointAdd",
    "PointDrop",
    "Posterior",
    "Result",
    "SpectralAttack",
    "SurfaceResult",
    "UniversalResult",
    "UniversalSpectralAttack",
    "WorstCaseRotation",
]
