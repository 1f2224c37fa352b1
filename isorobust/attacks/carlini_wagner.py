"""The least displacement that fools a model (after Carlini and Wagner, S&P 2017)."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from isorobust import settings
from isorobust.attacks.displacement import DisplacementAttack
from isorobust.attacks.least_distortion import AdaptiveWeight, WeightSearch
from isorobust.attacks.losses import LOSSES
from isorobust.attacks.penalties import MEASURES, Penalty
from isorobust.attacks.search import Search, State
from isorobust.attacks.spaces import Space
from isorobust.estimators.estimator import Faces


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class CarliniWagner(DisplacementAttack):
    """Minimises dist(X, X + V) + c·f over a free displacement V, and keeps its least success.

    By default there is one run, in which each step sets each shape's c so that a linear model of
    the victim lands on the boundary.

    Args:
        loss: f, from `"f1"` to `"f7"`, as in `isorobust.attacks.losses`.
        distance: `"l2"`, `"chamfer"`, `"hausdorff"` or `"local_euclidean"`.
        by_area: Whether L2 weighs each vertex of a mesh by its area over the mean, as published.
        smoothness: The weight of |Vᵢ − the mean V of its 5 nearest neighbours|².
        kappa: How far past the boundary to go, in logits.
        max_iter: Steps in a run. The adaptive run takes up to four times as many to find a success.
        binary_search_steps: If above 0, the published search instead: this many runs of Adam,
            which double c until one succeeds and then bisect.
        initial_const: Its first c, for distances in units of the shape's radius.
        learning_rate: Its Adam's rate, as a length. By default, 0.001 of the radius.
    """

    loss: str = settings.choice("f6", *sorted(set(LOSSES) - {"f6"}))
    distance: str = settings.choice(*MEASURES)
    by_area: bool = settings.flag(True)
    smoothness: float = settings.amount(0.0, zero_allowed=True)
    kappa: float = settings.amount(0.0, zero_allowed=True)
    max_iter: int = settings.count(50, least=1)
    binary_search_steps: int = settings.count(0, least=0)
    initial_const: float = settings.amount(0.01, zero_allowed=False)
    learning_rate: float | None = settings.optional(settings.amount(1, zero_allowed=False))

    @property
    def measure(self) -> str:
        return MEASURES[self._penalty().distance]

    def _space(self) -> Space:
        return Space(self.by_area, self._bounds())

    def _penalty(self) -> Penalty:
        return Penalty(self.distance, self.smoothness)

    def _context(self, clouds: Sequence[np.ndarray], faces: Faces) -> State:
        return super()._context(clouds, faces) | self._penalty().context(clouds, faces)

    def _searches(self) -> Sequence[Search]:
        common = self._space(), self._penalty(), LOSSES[self.loss], self.kappa, self.max_iter
        if not self.binary_search_steps:
            return [AdaptiveWeight(*common)]
        rounds = self.binary_search_steps, self.initial_const, self.learning_rate
        return [WeightSearch(*common, *rounds)]
