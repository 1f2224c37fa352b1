"""Projected gradient descent (Madry, Makelov, Schmidt, Tsipras and Vladu, ICLR 2018)."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from isorobust import settings
from isorobust.attacks.displacement import DisplacementAttack, DisplacementSearch, radius
from isorobust.attacks.search import Search, State, full, keep_best, length, real_points, scaled
from isorobust.attacks.spaces import Band, Space
from isorobust.estimators import Feedback
from isorobust.estimators.estimator import Faces

# The field's usual budgets, in radii: for a coordinate, and for their root mean square.
USUAL_LINF, USUAL_RMS = 0.05, 0.08
# Without `eps_step`, the steps add up to this many budgets.
TRAVEL = 2.5


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class PGD(DisplacementAttack):
    """Steepest steps within a budget, which holds for the total displacement.

    A shape stops at its first success. In training it takes every step, and gives the worst.

    Args:
        norm: `np.inf` (or `"inf"`) bounds each coordinate's change, and 2 their joint length.
        eps: The budget, as a length. By default 0.05 radii for L∞, and 0.08·√(3N) for L2.
        eps_step: The length of a step. By default, 2.5·`eps` / `max_iter`.
        max_iter: The most steps.
        bandwidth: If given, V stays within that many eigenfunctions, as in `SpectralAttack`.
        loss: `"cross_entropy"` or `"margin"`.
        kappa: How far past the boundary to go before stopping, in logits.
        random_start: Whether to start from a random point within the budget.
    """

    norm: Any = settings.choice(np.inf, "inf", 2)
    eps: float | None = settings.optional(settings.amount(1, zero_allowed=True))
    eps_step: float | None = settings.optional(settings.amount(1, zero_allowed=False))
    max_iter: int = settings.count(50, least=1)
    bandwidth: int | None = settings.optional(settings.count(1, least=1))
    loss: str = settings.choice("cross_entropy", "margin")
    kappa: float = settings.amount(0.0, zero_allowed=True)
    random_start: bool = settings.flag(False)

    @property
    def measure(self) -> str:
        return "L2 norm" if self.norm == 2 else "L∞ norm"

    def _space(self) -> Space:
        bounds = self._bounds()
        return Band(False, bounds, self.bandwidth) if self.bandwidth else Space(False, bounds)

    def _context(self, clouds: Sequence[np.ndarray], faces: Faces) -> State:
        fields = super()._context(clouds, faces)
        for row, cloud in enumerate(clouds if self.random_start else ()):
            generator = np.random.default_rng([self.seed, zlib.crc32(cloud.tobytes())])
            fields["trial"][row] = generator.uniform(-1, 1, fields["trial"].shape[1:])
            if not self.bandwidth:  # Rows that cannot move must not take a share of the budget.
                fields["trial"][row] *= fields["freedom"][row] > 0
        return fields

    def _searches(self) -> Sequence[Search]:
        return [_Descent(self)]


class _Descent(DisplacementSearch):
    """`trial` is in units of the budget, and `best` in the cloud's."""

    def __init__(self, attack: PGD) -> None:
        super().__init__(attack._space())
        self.attack = attack
        # The log-odds have the cross-entropy's direction, and do not saturate.
        self.needs_gradient = "margin" if attack.loss == "margin" else "odds"

    def start(self, state: State) -> State:
        return {"trial": self._projected(state, state["trial"])}

    def propose(self, state: State, clouds: tf.Tensor) -> tf.Tensor:
        return self.space.attempt(
            state, clouds, scaled(state["trial"], self._budget(state, clouds))
        )

    def update(self, state: State, clouds: tf.Tensor, feedback: Feedback) -> State:
        attack, budget = self.attack, self._budget(state, clouds)
        shift, margin = scaled(state["trial"], budget), feedback.margin
        moved = self.space.displacement(state, clouds, shift)
        size = length(moved) if attack.norm == 2 else tf.reduce_max(tf.abs(moved), axis=(1, 2))
        best = keep_best(state, margin, margin, best=shift, distortion=size)
        slope = self.space.pull(state, clouds, feedback.gradient)
        if attack.norm != 2:
            signs = tf.sign(self.space.expand(state, slope))
            slope = self.space.pull(state, clouds[..., :3], signs)
        step = full(state, attack.eps_step or TRAVEL / attack.max_iter)
        divisor = self._size(state, slope) * (budget if attack.eps_step else 1)
        trial = state["trial"] - scaled(slope, step, divisor)
        if self.space.bounds is not None:
            allowed = self.space.within_bounds(state, clouds, scaled(trial, budget))
            trial = scaled(allowed, tf.ones_like(budget), budget)
        return best | {"trial": self._projected(state, trial)}

    def done(self, state: State) -> tf.Tensor:
        is_deep = (state["margin"] < -self.attack.kappa) & ~state["exhaustive"]
        return is_deep | (state["step"] > self.attack.max_iter)

    def _budget(self, state: State, clouds: tf.Tensor) -> tf.Tensor:
        is_l2, eps = self.attack.norm == 2, self.attack.eps
        root = tf.sqrt(3 * real_points(state, clouds)) if is_l2 else 1
        usual = radius(state, clouds) * root * (USUAL_RMS if is_l2 else USUAL_LINF)
        budget = usual if eps is None else full(state, eps)
        # Less what rounding the result to float32 can add.
        largest = tf.reduce_max(tf.abs(clouds[..., :3]), axis=(1, 2))
        return tf.nn.relu(budget - 2.0**-23 * (root * largest + budget))

    def _size(self, state: State, coefficients: tf.Tensor) -> tf.Tensor:
        if self.attack.norm == 2:
            return length(coefficients)
        return tf.reduce_max(tf.abs(self.space.expand(state, coefficients)), axis=(1, 2))

    def _projected(self, state: State, trial: tf.Tensor) -> tf.Tensor:
        if self.attack.norm == 2 or self.attack.bandwidth:
            # Clipping would leave the band.
            return scaled(trial, 1 / tf.maximum(self._size(state, trial), 1))
        bound = tf.math.reciprocal_no_nan(state["freedom"])
        return tf.maximum(tf.minimum(trial, bound), -bound)
