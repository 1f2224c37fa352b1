"""A search for the least stretch that fools the model, on top of a rotation in range."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from isorobust.attacks import settings
from isorobust.attacks.isometry import MatrixSearch
from isorobust.attacks.search import Search, State, full, keep_best, select
from isorobust.attacks.worst_case_rotation import LONGEST_STRIDE, STARTS, WorstCaseRotation
from isorobust.estimators import Feedback
from isorobust.geometry.isometries import rotation_matrix
from isorobust.geometry.linear import from_eigenbasis

STEPS_PER_DESCENT = 14
SHAPE_STRIDE = 1.0
ANGLE_STRIDE = 1.0
SHRINK = 0.85
LARGEST_CHANGE = 0.25
OVERSHOOT = 0.02
TINY = 1e-12


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MinimalStretch(WorstCaseRotation):
    """Finds the least σ that fools the model, with A = R·S, R in range and S a pure stretch.

    It runs `WorstCaseRotation` first, whose successes have σ = 0. For the other clouds it writes
    S² = I + σU, with U symmetric and its eigenvalues in [−1, 1]. Each step moves U and the angles
    against the margin's gradient, and then sets σ to where a linear model puts the boundary. The
    success with the least σ is kept.

    Args:
        max_sigma: The budget. At 1 a cloud could be flattened, so it must stay below that.
        restarts: Further descents from other rotations, to escape local minima.
        max_restarts: How many there may be for a cloud that has not been fooled yet.
    """

    max_sigma: float = settings.amount(0.99, zero_allowed=True, below=1)
    restarts: int = settings.count(1, least=0)
    max_restarts: int = settings.count(24, least=0)

    needs_gradient = True

    def _searches(self) -> Sequence[Search]:
        return [*super()._searches(), *([Stretching(self)] if self.max_sigma else [])]


class Stretching(MatrixSearch):
    """Descends from each of the rotations that `Probing` left, and then from random stretches."""

    needs_gradient = True

    def __init__(self, attack: MinimalStretch) -> None:
        super().__init__(attack)
        self.max_sigma = float(attack.max_sigma)
        self.descents = attack.restarts + 1
        self.max_descents = max(attack.restarts, attack.max_restarts) + 1
        self.stride = ANGLE_STRIDE * np.minimum(self.limits, LONGEST_STRIDE)
        # One table for all clouds, so that no result depends on the order or the batch.
        rng = np.random.default_rng([attack.seed, 2])
        noise = rng.standard_normal((self.max_descents + 1, 3, 3))
        values, vectors = np.linalg.eigh(noise + noise.swapaxes(1, 2))
        self.random_shapes = from_eigenbasis(np.sign(values), vectors)

    def start(self, state: State) -> State:
        return {
            "trial": state["angles"],
            "shape": full(state, np.zeros((3, 3))),
            "size": full(state, 0.0),
            "cost": state["margin"],
        }

    def matrix(self, state: State) -> tf.Tensor:
        return _rotated(state["trial"], from_eigenbasis(*_stretch(state)))

    def update(self, state: State, clouds: tf.Tensor, feedback: Feedback) -> State:
        margin, trial, shape, size = feedback.margin, state["trial"], state["shape"], state["size"]
        factors, axes = _stretch(state)
        sigma = tf.reduce_max(tf.abs(factors**2 - 1), axis=1)
        cost = tf.where(margin < 0, sigma, margin)
        best = keep_best(state, margin, cost, matrix=self.matrix(state), angles=trial)
        ceiling = tf.where(best["found"], best["cost"], self.max_sigma)

        to_angles, to_stretch = self.pull_back(
            feedback.gradient, clouds, _rotated, trial, from_eigenbasis(factors, axes)
        )
        slope = _through_square_root(to_stretch, factors, axes)
        slopes, directions = tf.linalg.eigh(slope)
        age = tf.cast((state["step"] - 1) % STEPS_PER_DESCENT, tf.float64)
        pace = tf.constant(SHRINK, tf.float64) ** age

        steepest = tf.reduce_max(tf.abs(slopes), axis=1) + TINY
        new_shape = select(
            size > 0,
            _clip_eigenvalues(shape - (SHAPE_STRIDE * pace / steepest)[:, None, None] * slope),
            from_eigenbasis(-tf.sign(slopes), directions),
        )
        new_trial = trial - self.stride * pace[:, None] * _unit(to_angles)
        new_trial = tf.clip_by_value(new_trial, -self.limits, self.limits)
        expected = (
            margin
            + size * tf.reduce_sum(slope * (new_shape - shape), axis=(1, 2))
            + tf.reduce_sum(to_angles * (new_trial - trial), axis=1)
        )
        change = expected / (tf.reduce_sum(tf.abs(slopes), axis=1) + TINY)
        new_size = size + tf.clip_by_value(change, -size / 2, LARGEST_CHANGE)
        new_size = tf.minimum(new_size * (1 + OVERSHOOT * pace), ceiling * (1 - 1e-9))

        restart = self._restart(state, ceiling)
        goes_on = state["step"] % STEPS_PER_DESCENT > 0
        moved = {"trial": new_trial, "shape": new_shape, "size": new_size}
        return best | {name: select(goes_on, moved[name], restart[name]) for name in moved}

    def done(self, state: State) -> tf.Tensor:
        descents = state["step"] // STEPS_PER_DESCENT
        # A success before the first step is a rotation, which no stretch can better.
        enough = (descents >= self.descents) | (state["step"] == 0)
        return (state["found"] & enough) | (descents >= self.max_descents)

    def _restart(self, state: State, ceiling: tf.Tensor) -> State:
        descent = state["step"] // STEPS_PER_DESCENT
        return {
            "trial": tf.gather(state["starts"], descent % STARTS, batch_dims=1),
            "shape": tf.gather(self.random_shapes, descent),
            "size": tf.where(descent < STARTS, tf.zeros_like(ceiling), ceiling * (1 - 1e-9)),
        }


def _unit(vectors: tf.Tensor) -> tf.Tensor:
    return vectors / (tf.reduce_max(tf.abs(vectors), axis=1, keepdims=True) + TINY)


def _rotated(angles: tf.Tensor, stretch: tf.Tensor) -> tf.Tensor:
    return rotation_matrix(angles) @ stretch


def _stretch(state: State) -> tuple[tf.Tensor, tf.Tensor]:
    """S = √(I + σU), as its factors `(B, 3)` and their axes."""
    values, axes = tf.linalg.eigh(state["shape"])
    return tf.sqrt(1 + state["size"][:, None] * values), axes


def _through_square_root(gradient: tf.Tensor, factors: tf.Tensor, axes: tf.Tensor) -> tf.Tensor:
    """A gradient with respect to S as one with respect to S². Finite also where factors tie."""
    local = tf.matmul(axes, gradient @ axes, transpose_a=True)
    local = (local + tf.linalg.matrix_transpose(local)) / 2
    local /= factors[:, :, None] + factors[:, None, :]
    return tf.matmul(axes @ local, axes, transpose_b=True)


def _clip_eigenvalues(symmetric: tf.Tensor) -> tf.Tensor:
    values, vectors = tf.linalg.eigh(symmetric)
    return from_eigenbasis(tf.clip_by_value(values, -1, 1), vectors)
