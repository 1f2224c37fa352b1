"""Adam as a pure function, with a step count for each cloud."""

import tensorflow as tf

from isorobust.attacks.search import State

EPSILON = 1e-8


def adam(
    state: State, gradient: tf.Tensor, step: tf.Tensor, decays: tuple[float, float]
) -> tuple[tf.Tensor, State]:
    """The move at a rate of 1, and the new fields `mean` and `square`. `step` counts from 1."""
    step = tf.cast(step, tf.float64)[:, None, None]
    first, second = (tf.constant(decay, tf.float64) for decay in decays)
    mean = first * state["mean"] + (1 - first) * gradient
    square = second * state["square"] + (1 - second) * gradient**2
    move = mean / (1 - first**step) / (tf.sqrt(square / (1 - second**step)) + EPSILON)
    return move, {"mean": mean, "square": square}
