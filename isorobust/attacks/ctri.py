"""Combined Targeted Restricted Isometry attack (Zhao, Wu, Chen and Lim, CVPR 2020, Algorithm 2)."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from isorobust import settings
from isorobust.attacks.adam import adam
from isorobust.attacks.isometry import MatrixSearch
from isorobust.attacks.search import Search, State, full, keep_best
from isorobust.attacks.tsi import TSI
from isorobust.estimators import Feedback
from isorobust.geometry.angles import euler_angles
from isorobust.geometry.linear import sigma_gradient

ADAM_DECAYS = (0.9, 0.999)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class CTRI(TSI):
    """Runs TSI and, where that fails, descends with Adam on all nine entries of its best matrix.

    The loss is `sigma_weight`·σ(A) + max(margin, −`kappa`). Untargeted, the margin is taken
    against the current runner-up class. As published, `max_angle` bounds only the start: the
    descent may turn the cloud further, which the result's `angles` and `in_range` show.
    `MinimalStretch` stays in range.

    Args:
        max_iter: Adam steps per cloud, the paper's K.
        step_size: Adam's rate, the paper's η.
        sigma_weight: 1/λ in the paper's terms. The default is 0 because the σ term has no gradient
            in the authors' code, from which the published tables come.
        kappa: How far past the boundary to go, in logits.
    """

    max_samples: int = settings.count(50, least=1)
    max_iter: int = settings.count(1000, least=0)
    step_size: float = settings.amount(5e-4, zero_allowed=False)
    sigma_weight: float = settings.amount(0.0, zero_allowed=True)
    kappa: float = settings.amount(0.0, zero_allowed=True)

    needs_gradient = True

    def _searches(self) -> Sequence[Search]:
        return [*super()._searches(), *([_Descent(self)] if self.max_iter else [])]

    def _findings(self, state: State) -> State:
        # A mirror is its own inverse, so this leaves the rotation and the stretch.
        angles = euler_angles(state["matrix"] @ state["mirror"], self.limits)
        return super()._findings(state | {"angles": angles})


class _Descent(MatrixSearch):
    needs_gradient = True

    def __init__(self, attack: CTRI) -> None:
        super().__init__(attack)
        self.attack = attack

    def start(self, state: State) -> State:
        zeros = full(state, np.zeros((3, 3)))
        return {"trial": state["matrix"], "mean": zeros, "square": zeros, "cost": state["margin"]}

    def matrix(self, state: State) -> tf.Tensor:
        return state["trial"]

    def update(self, state: State, clouds: tf.Tensor, feedback: Feedback) -> State:
        trial = state["trial"]
        (gradient,) = self.pull_back(state, feedback.gradient, clouds, tf.identity, trial)
        if self.attack.sigma_weight:
            gradient += self.attack.sigma_weight * sigma_gradient(trial)

        move, moments = adam(state, gradient, state["step"], ADAM_DECAYS)
        best = keep_best(state, feedback.margin, feedback.margin, matrix=trial)
        return best | moments | {"trial": trial - self.attack.step_size * move}

    def done(self, state: State) -> tf.Tensor:
        # The pass after the last step only scores it.
        return (state["margin"] < -self.attack.kappa) | (state["step"] > self.attack.max_iter)
