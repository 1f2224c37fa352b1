"""The band-limited attack (Mariani, Cosmo, Bronstein and Rodolà, SGP 2020)."""

import dataclasses

from isorobust import settings
from isorobust.attacks.carlini_wagner import CarliniWagner
from isorobust.attacks.penalties import MEASURES, Penalty
from isorobust.attacks.spaces import Band, GentleBand, Space


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class SpectralAttack(CarliniWagner):
    """`CarliniWagner` on V = Φ·v, which bends a shape smoothly and cannot make it jitter.

    Φ is found once for each shape, on all cores, and stays in `bases` for later calls.

    Args:
        bandwidth: How many of the clean shape's eigenfunctions Φ holds, from the constant on.
        distance: One of `CarliniWagner`'s, or `"curvature"`: L2 plus the change of mean curvature,
            which moves points further but shows less. The result's `distortion` is then the L2.
    """

    bandwidth: int = settings.count(40, least=1)
    distance: str = settings.choice("curvature", *MEASURES)

    def _space(self) -> Space:
        band = GentleBand if self.distance == "curvature" else Band
        return band(self.by_area, self._bounds(), self.bandwidth)

    def _penalty(self) -> Penalty:
        return Penalty("l2" if self.distance == "curvature" else self.distance, self.smoothness)
