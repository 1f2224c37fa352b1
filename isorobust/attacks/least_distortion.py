"""Two ways to find the weight c in dist + c·f: within one run, or by a search over runs."""

import dataclasses

import numpy as np
import tensorflow as tf

from isorobust.attacks.adam import adam
from isorobust.attacks.displacement import DisplacementSearch, radius
from isorobust.attacks.losses import Loss
from isorobust.attacks.penalties import Penalty
from isorobust.attacks.search import State, dot, full, keep_best, length, scaled, select
from isorobust.attacks.spaces import Space
from isorobust.estimators import Feedback

# The share of the displacement that a step gives up, at the start and at the end of a run.
FIRST_SHRINK, LAST_SHRINK = 0.5, 0.005
# In logits. Early steps feel all rival classes, since the leading one may not be the nearest.
FIRST_SOFTNESS, LAST_SOFTNESS = 1.0, 0.125
# A step goes at most this share of the displacement so far, or this many radii if that is more.
TRUST, FIRST_STEP = 1.0, 0.1
# The weight of the earlier gradients. They jump wherever a point changes its neighbours.
MOMENTUM = 0.4
# How fast the aim follows the margin.
GAIN = 0.5
# Until the first success it aims past the boundary by this share of the margin, and these logits.
OVERSHOOT, LEAST_AIM = 0.1, 0.01
# A shape that is not fooled by the end gets this many times the steps.
PATIENCE = 4
ADAM_DECAYS, ADAM_RATE = (0.5, 0.75), 1e-3


@dataclasses.dataclass(eq=False)
class _LeastDistortion(DisplacementSearch):
    space: Space
    penalty: Penalty
    loss: Loss
    kappa: float
    max_iter: int

    def __post_init__(self) -> None:
        self.needs_gradient = self.loss.score

    def judge(self, state: State, clouds: tf.Tensor, margin: tf.Tensor) -> tuple[State, tf.Tensor]:
        """The best attempt yet, and the penalty's gradient."""
        distance, penalty, gradient = self.penalty(state, clouds, self.space)
        cost = tf.where(margin < 0, penalty, margin)
        return keep_best(state, margin, cost, best=state["trial"], distortion=distance), gradient


class AdaptiveWeight(_LeastDistortion):
    """Each step descends the distance, and adds as much of f's gradient as reaches the boundary.

    A network is not linear, so it aims past the boundary by what recent steps fell short.
    """

    def start(self, state: State) -> State:
        fields = {"aim": full(state, 0.0), "softness": full(state, FIRST_SOFTNESS)}
        return fields | {"slope": tf.zeros_like(state["trial"])}

    def update(self, state: State, clouds: tf.Tensor, feedback: Feedback) -> State:
        trial, margin = state["trial"], feedback.margin + self.kappa
        best, uphill = self.judge(state, clouds, margin)
        slope = self.space.pull(state, clouds, feedback.gradient)
        if self.loss.score == "gap":  # From probabilities to logits, as between two classes.
            slope = scaled(slope, full(state, 2.0), tf.maximum(1 - feedback.gap**2, 1e-6))
        slope = select(state["found"], MOMENTUM * state["slope"] + (1 - MOMENTUM) * slope, slope)

        progress = tf.cast(state["step"] / self.max_iter, tf.float64)
        pace = (1 + tf.cos(np.pi * tf.minimum(progress, 1))) / 2
        softness = LAST_SOFTNESS * (FIRST_SOFTNESS / LAST_SOFTNESS) ** pace
        shrink = LAST_SHRINK + (FIRST_SHRINK - LAST_SHRINK) * pace
        shrink = tf.where(best["found"] & (progress < 1), shrink, 0)
        # As far along the distance's gradient as would take that share off a quadratic.
        back = scaled(uphill, -shrink * dot(uphill, trial), dot(uphill, uphill))
        first_aim = OVERSHOOT * tf.abs(margin) + LEAST_AIM
        aim = tf.where(state["found"], tf.nn.relu(state["aim"] + GAIN * margin), first_aim)
        reach = tf.math.divide_no_nan(tf.nn.relu(margin + aim + dot(slope, back)), length(slope))
        limit = tf.maximum(TRUST * length(trial), FIRST_STEP * radius(state, clouds))
        trial += back - scaled(slope, tf.minimum(reach, limit), length(slope))
        trial = self.space.within_bounds(state, clouds, trial)
        return best | {"trial": trial, "aim": aim, "slope": slope, "softness": softness}

    def done(self, state: State) -> tf.Tensor:
        return state["step"] > tf.where(state["found"], 1, PATIENCE) * self.max_iter


@dataclasses.dataclass(eq=False)
class WeightSearch(_LeastDistortion):
    """The published search. Each round starts from V = 0."""

    rounds: int
    first_weight: float
    rate: float | None

    def start(self, state: State) -> State:
        zeros = tf.zeros_like(state["trial"])
        bounds = {"low": full(state, 0.0), "high": full(state, np.inf)}
        fresh = {"mean": zeros, "square": zeros, "won": full(state, False, tf.bool)}
        return bounds | fresh | {"weight": full(state, self.first_weight)}

    def update(self, state: State, clouds: tf.Tensor, feedback: Feedback) -> State:
        margin, size, weight = feedback.margin + self.kappa, radius(state, clouds), state["weight"]
        best, uphill = self.judge(state, clouds, margin)
        chain = self.loss.slope(getattr(feedback, self.loss.score), self.kappa)
        slope = scaled(self.space.pull(state, clouds, feedback.gradient), weight * chain * size)
        step = (state["step"] - 1) % self.max_iter + 1
        move, fields = adam(state, scaled(uphill, 1 / size) + slope, step, ADAM_DECAYS)
        # Adam moves each coefficient alike, so few of them need a higher rate to go as far.
        spread = tf.cast(tf.shape(clouds)[1] / tf.shape(move)[1], tf.float64) ** 0.5
        rate = full(state, self.rate) if self.rate else ADAM_RATE * size
        trial = state["trial"] - scaled(move, spread * rate)
        fields["trial"] = self.space.within_bounds(state, clouds, trial)

        ends, won = step == self.max_iter, state["won"] | (margin < 0)
        low = tf.where(ends & ~won, weight, state["low"])
        high = tf.where(ends & won, weight, state["high"])
        weight = tf.where(ends, tf.minimum(2 * weight, (low + high) / 2), weight)
        fields = {name: select(ends, 0 * value, value) for name, value in fields.items()}
        return best | fields | {"low": low, "high": high, "weight": weight, "won": won & ~ends}

    def done(self, state: State) -> tf.Tensor:
        # A success that the check refuted has no margin, and earns a further round.
        is_refuted = tf.math.is_inf(state["margin"]) | (state["step"] % self.max_iter > 0)
        return (state["step"] >= self.rounds * self.max_iter) & ~is_refuted
