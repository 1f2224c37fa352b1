"""The seven losses of Carlini and Wagner (S&P 2017), each as a function of one `Feedback` score.

With P the probability of the goal (the target's, or that of any class but the label), Z the logits,
F their softmax, and m the lead that is still to be overcome:

    f1 = −log P            f2 = max(m(F), 0)    f3 = softplus(m(F)) − log 2    f4 = max(½ − P, 0)
    f5 = −log 2P           f6 = max(m(Z), −κ)   f7 = softplus(m(Z)) − log 2
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf


class Loss(NamedTuple):
    """`function(score, κ)` of the score with that name."""

    score: str
    function: Callable[[tf.Tensor, float], tf.Tensor]

    def slope(self, score: tf.Tensor, kappa: float) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(score)
            value = self.function(score, kappa)
        return tape.gradient(value, score)


def _soft(score: tf.Tensor, kappa: float) -> tf.Tensor:
    return tf.nn.softplus(score) - math.log(2)


LOSSES = {
    "f1": Loss("odds", lambda odds, kappa: tf.nn.softplus(odds)),
    "f2": Loss("gap", lambda gap, kappa: tf.nn.relu(gap)),
    "f3": Loss("gap", _soft),
    "f4": Loss("odds", lambda odds, kappa: tf.nn.relu(tf.sigmoid(odds) - 0.5)),
    "f5": Loss("odds", _soft),
    "f6": Loss("margin", lambda margin, kappa: tf.nn.relu(margin + kappa) - kappa),
    "f7": Loss("margin", _soft),
}
