"""A search for the least stretch that fools the model, on top of a rotation in range."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from isorobust import settings
from isorobust.attacks.isometry import MatrixSearch
from isorobust.attacks.search import Search, State, full, keep_best, select
from isorobust.attacks.worst_case_rotation import LONGEST_STRIDE, STARTS, WorstCaseRotation
from isorobust.estimators import Feedback
from isorobust.geometry.isometries import rotation_matrix
from isorobust.geometry.linear import from_eigenbasis

# A round is a few short, bold descents, and then a longer one from the most promising point.
# Each is (steps, the first stride of U, the first stride of the angles as a share of their range).
SCOUT = (4, 8.0, 4.0)
POLISH = (10, 3.0, 2.0)
SHRINK = 0.8
LARGEST_GROWTH = 0.25
# Aiming exactly at the boundary would land on the wrong side of it half of the time.
OVERSHOOT = 0.02
TINY = 1e-12
POINT = ("trial", "shape", "size")


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MinimalStretch(WorstCaseRotation):
    """Finds the least σ that fools the model, with A = R·S, R in range and S a pure stretch.

    It runs `WorstCaseRotation` first, whose successes have σ = 0. For the other clouds it writes
    S² = I + σU, with U symmetric and its eigenvalues in [−1, 1]. Each step moves U and the angles
    against the margin's gradient, and then sets σ to where a linear model puts the boundary. The
    success with the least σ is kept.

    Args:
        max_sigma: The budget. At 1 a cloud could be flattened, so it must stay below that.
        restarts: Short descents from random stretches, to escape local minima. Each costs four
            passes.
        max_rounds: How often a cloud that is not fooled goes through all the descents.
    """

    max_iter: int = settings.count(8, least=0)
    max_sigma: float = settings.amount(0.99, zero_allowed=True, below=1)
    restarts: int = settings.count(4, least=0)
    max_rounds: int = settings.count(10, least=1)

    needs_gradient = True

    def _searches(self) -> Sequence[Search]:
        return [*super()._searches(), *([Stretching(self)] if self.max_sigma else [])]


class Stretching(MatrixSearch):
    """Moves the angles (`trial`), U (`shape`) and σ (`size`), from where `Probing` left off."""

    needs_gradient = True

    def __init__(self, attack: MinimalStretch) -> None:
        super().__init__(attack)
        self.max_sigma = float(attack.max_sigma)
        descents = [SCOUT] * (attack.restarts + 1) + [POLISH]
        # For each step of a round: its pace, and its two strides.
        self.schedule = np.array(
            [SHRINK**age * np.array((1, *strides)) for n, *strides in descents for age in range(n)]
        )
        self.max_steps = attack.max_rounds * len(self.schedule)
        # One table for all clouds, so that no result depends on the order or the batch.
        rng = np.random.default_rng([attack.seed, 2])
        noise = rng.standard_normal((self.max_steps // SCOUT[0] + 1, 3, 3))
        values, vectors = np.linalg.eigh(noise + noise.mT)
        self.random_shapes = from_eigenbasis(np.sign(values), vectors)

    def start(self, state: State) -> State:
        point = (state["angles"], full(state, np.zeros((3, 3))), full(state, 0.0))
        return {
            **dict(zip(POINT, point, strict=True)),
            **{f"promising_{name}": value for name, value in zip(POINT, point, strict=True)},
            "promise": full(state, np.inf),
            "cost": state["margin"],
        }

    def matrix(self, state: State) -> tf.Tensor:
        return _rotated(state["trial"], from_eigenbasis(*_stretch(state)))

    def update(self, state: State, clouds: tf.Tensor, feedback: Feedback) -> State:
        margin, trial = feedback.margin, state["trial"]
        factors, axes = _stretch(state)
        sigma = tf.reduce_max(tf.abs(factors**2 - 1), axis=1)
        cost = tf.where(margin < 0, sigma, margin)
        state = state | keep_best(state, margin, cost, matrix=self.matrix(state), angles=trial)

        to_angles, to_stretch = self.pull_back(
            state, feedback.gradient, clouds, _rotated, trial, from_eigenbasis(factors, axes)
        )
        moved, rate = self._descend(
            state, margin, to_angles, _through_square_root(to_stretch, factors, axes)
        )
        # The σ that this point promises: its own, and twice what a linear model says is missing.
        promise = tf.where(sigma > 0, sigma + 2 * tf.nn.relu(margin) / rate, state["promise"])
        better = promise < state["promise"]
        state["promise"] = tf.minimum(promise, state["promise"])
        for name in POINT:
            state[f"promising_{name}"] = select(better, state[name], state[f"promising_{name}"])
        return state | self._next_point(state, moved)

    def done(self, state: State) -> tf.Tensor:
        # A success before the first step is a rotation, which no stretch can better.
        between_rounds = state["step"] % len(self.schedule) == 0
        return (state["found"] & between_rounds) | (state["step"] >= self.max_steps)

    def _descend(
        self, state: State, margin: tf.Tensor, to_angles: tf.Tensor, to_square: tf.Tensor
    ) -> tuple[State, tf.Tensor]:
        """One step, and the most that a unit of σ can lower the margin: the nuclear norm."""
        trial, shape, size = (state[name] for name in POINT)
        schedule = tf.gather(self.schedule, (state["step"] - 1) % len(self.schedule))
        pace, shape_stride, angle_stride = tf.unstack(schedule, 3, axis=1)
        slopes, directions = tf.linalg.eigh(to_square)
        rate = tf.reduce_sum(tf.abs(slopes), axis=1) + TINY

        stepped = shape - from_eigenbasis(shape_stride[:, None] * _unit(slopes), directions)
        steepest = from_eigenbasis(-tf.sign(slopes), directions)
        new_shape = select(size > 0, _clip_eigenvalues(stepped), steepest)
        reach = np.minimum(self.limits, LONGEST_STRIDE)
        new_trial = trial - angle_stride[:, None] * reach * _unit(to_angles)
        new_trial = tf.clip_by_value(new_trial, -self.limits, self.limits)
        expected = (
            margin
            + size * tf.reduce_sum(to_square * (new_shape - shape), axis=(1, 2))
            + tf.reduce_sum(to_angles * (new_trial - trial), axis=1)
        )
        new_size = size + tf.clip_by_value(expected / rate, -size / 2, LARGEST_GROWTH)
        new_size *= 1 + OVERSHOOT * pace
        return {"trial": new_trial, "shape": new_shape, "size": new_size}, rate

    def _next_point(self, state: State, moved: State) -> State:
        """The step just taken, unless a new descent begins."""
        step, polish_step = state["step"] % len(self.schedule), len(self.schedule) - POLISH[0]
        scout = state["step"] // SCOUT[0]
        random = {
            "trial": tf.gather(state["starts"], (scout - 1) % STARTS, batch_dims=1),
            "shape": tf.gather(self.random_shapes, scout),
            "size": state["promise"],
        }
        scouts = (step % SCOUT[0] == 0) & (step < polish_step)
        point = {
            name: select(
                step == polish_step,
                state[f"promising_{name}"],
                select(scouts, random[name], moved[name]),
            )
            for name in POINT
        }
        ceiling = tf.where(state["found"], state["cost"], self.max_sigma) * (1 - 1e-9)
        return point | {
            "size": tf.minimum(point["size"], ceiling),
            # A new round means that the last one's promise was false.
            "promise": tf.where(step == 0, full(state, np.inf), state["promise"]),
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
