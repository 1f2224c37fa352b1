"""A search for any rotation in range that fools the model."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from isorobust import settings
from isorobust.attacks.isometry import IsometryAttack, MatrixSearch
from isorobust.attacks.search import Search, State, full, keep_best, select
from isorobust.estimators import Feedback
from isorobust.geometry.angles import even_cover
from isorobust.geometry.isometries import rotation_matrix

# Probes leave no rotation in range farther away than this, in radians, if `max_samples` allows.
COVER_GAP = 0.35
LEAST_PROBES = 8
STARTS = 4
STEPS_PER_CLIMB = 6
LONGEST_STRIDE = 0.3
SHRINK = 0.6
# A climb goes on while this many times its expected gain would reach the boundary.
OPTIMISM = 2.0
# A cloud is near the boundary if its least margin is below this share of its margins' spread.
NEARNESS = 0.15


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class WorstCaseRotation(IsometryAttack):
    """Finds an exact rotation in range that fools the model, with far fewer passes than a grid.

    It probes an even cover of the range, corners first, and climbs from the worst few probes by
    shrinking signed gradient steps. A cloud that is still near the boundary then gets random jumps
    around its worst rotation. Without gradients, the jumps do all the refining. It stops at the
    first success.

    Args:
        max_samples: The most probes per cloud. A small range needs only its 8 corners.
        max_iter: The most refining steps per cloud.
    """

    max_samples: int = settings.count(256, least=1)
    max_iter: int = settings.count(64, least=0)

    def _searches(self) -> Sequence[Search]:
        counts = (min(LEAST_PROBES, self.max_samples), self.max_samples)
        cover = even_cover(self.limits, COVER_GAP, counts, self.seed)
        return [Probing(self, cover), Climbing(self, self.max_iter, self._victim.has_gradients)]


class Probing(MatrixSearch):
    """Tries each rotation of a cover, and leaves the worst few in `starts`."""

    is_isometry = True

    def __init__(self, attack: IsometryAttack, cover: np.ndarray) -> None:
        super().__init__(attack)
        self.cover = cover

    def start(self, state: State) -> State:
        return {
            "trial": full(state, self.cover[0]),
            "starts": full(state, np.zeros((STARTS, 3))),
            "start_margins": full(state, np.full(STARTS, np.inf)),
            "highest": full(state, -np.inf),
        }

    def matrix(self, state: State) -> tf.Tensor:
        return rotation_matrix(state["trial"])

    def update(self, state: State, clouds: tf.Tensor, feedback: Feedback) -> State:
        margin, trial = feedback.margin, state["trial"]
        margins = tf.concat([state["start_margins"], margin[:, None]], axis=1)
        lowest = tf.math.top_k(-margins, STARTS).indices
        starts = tf.concat([state["starts"], trial[:, None]], axis=1)
        return keep_best(state, margin, margin, matrix=self.matrix(state), angles=trial) | {
            "trial": tf.gather(self.cover, state["step"] % len(self.cover)),
            "starts": tf.gather(starts, lowest, batch_dims=1),
            "start_margins": tf.gather(margins, lowest, batch_dims=1),
            "highest": tf.maximum(state["highest"], margin),
        }

    def done(self, state: State) -> tf.Tensor:
        return state["found"] | (state["step"] >= len(self.cover))


class Climbing(MatrixSearch):
    """Refines the rotations that `Probing` left."""

    is_isometry = True

    def __init__(self, attack: IsometryAttack, max_iter: int, has_gradients: bool) -> None:
        super().__init__(attack)
        self.max_iter = max_iter
        self.needs_gradient = has_gradients
        self.stride = np.minimum(self.limits / 2, LONGEST_STRIDE)
        # One table for all clouds, so that no result depends on the order or the batch.
        rng = np.random.default_rng([attack.seed, 1])
        reach = np.resize([2, 0.5, 1, 0.25], max_iter + 1)[:, None] * self.stride
        self.jumps = reach * rng.standard_normal((max_iter + 1, 3))

    def start(self, state: State) -> State:
        climb = full(state, 0 if self.needs_gradient else STARTS, tf.int32)
        trial = self._next_start(state, climb)
        return {"trial": trial, "climb": climb, "climb_step": full(state, 0)}

    def matrix(self, state: State) -> tf.Tensor:
        return rotation_matrix(state["trial"])

    def update(self, state: State, clouds: tf.Tensor, feedback: Feedback) -> State:
        margin, trial = feedback.margin, state["trial"]
        best = keep_best(state, margin, margin, matrix=self.matrix(state), angles=trial)
        if not self.needs_gradient:
            return best | {"trial": self._next_start(state | best, state["climb"])}

        (gradient,) = self.pull_back(state, feedback.gradient, clouds, rotation_matrix, trial)
        stride = self.stride * SHRINK ** state["climb_step"][:, None]
        moved = self._clip(trial - stride * tf.sign(gradient))
        # What all the remaining steps would gain if the slope held.
        gain = tf.reduce_sum(gradient * (trial - moved), axis=1) / (1 - SHRINK)
        goes_on = (OPTIMISM * gain > margin) & (state["climb_step"] + 1 < STEPS_PER_CLIMB)
        climb = tf.where(goes_on, state["climb"], state["climb"] + 1)
        return best | {
            "trial": select(goes_on, moved, self._next_start(state | best, climb)),
            "climb": climb,
            "climb_step": tf.where(goes_on, state["climb_step"] + 1, 0),
        }

    def done(self, state: State) -> tf.Tensor:
        done = state["found"] | (state["step"] >= self.max_iter)
        if not self.needs_gradient:
            return done
        is_far = state["margin"] > NEARNESS * (state["highest"] - state["margin"])
        return done | ((state["climb"] >= STARTS) & is_far)

    def _next_start(self, state: State, climb: tf.Tensor) -> tf.Tensor:
        probe = tf.gather(state["starts"], tf.minimum(climb, STARTS - 1), batch_dims=1)
        jump = self._clip(state["angles"] + tf.gather(self.jumps, state["step"]))
        return select(climb < STARTS, probe, jump)

    def _clip(self, angles: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(angles, -self.limits, self.limits)
