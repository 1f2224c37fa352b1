"""What one pass of the victim tells an attack."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

# How far past the decision boundary a search goes, in logits, so that a prediction in another
# batch or on another device agrees. Rounding errors grow with the logits, hence the second term.
ABSOLUTE_MARGIN = 1e-3
RELATIVE_MARGIN = 1e-5


class Feedback(NamedTuple):
    """All three scores fall as the attack gets nearer its goal.

    Attributes:
        margin: `(B,)`. The lead of the label's logit over its best rival (targeted: the reverse),
            plus the safety margin. Negative means fooled.
        odds: `(B,)`. The label's log-odds (targeted: negated). It orders attempts as the label's
            probability does, and does not saturate.
        gap: `(B,)`. The lead as for `margin`, but in probability.
        gradient: `(B, N, D)`, of one score with respect to the clouds; empty if not asked for.
    """

    margin: tf.Tensor
    odds: tf.Tensor
    gap: tf.Tensor
    gradient: tf.Tensor


def scorer(differentiated: str | None) -> Callable[..., tuple[tf.Tensor, ...]]:
    """Like `scores_of`, but it gives the three scores and then one's gradient by the logits.

    Outside a graph it is one call of a shared trace, and not a hundred eager operations.
    """
    if tf.inside_function():
        return functools.partial(_scores_and_gradient, differentiated)
    return _traced_scorer(differentiated)


@functools.cache
def _traced_scorer(differentiated: str | None) -> Callable[..., tuple[tf.Tensor, ...]]:
    goal = (tf.TensorSpec([None], dtype) for dtype in (tf.int32, tf.bool, tf.float32))
    function = tf.function(functools.partial(_scores_and_gradient, differentiated), autograph=False)
    return function.get_concrete_function(tf.TensorSpec([None, None]), *goal)


def _scores_and_gradient(
    differentiated: str | None,
    logits: tf.Tensor,
    labels: tf.Tensor,
    targeted: tf.Tensor,
    softness: tf.Tensor,
) -> tuple[tf.Tensor, ...]:
    # Within a graph, a foreign model's output has no known shape.
    logits = tf.ensure_shape(logits, (None, None))
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(logits)
        named = scores_of(logits, labels, targeted, softness)
    gradient = tape.gradient(named[differentiated], logits) if differentiated else logits[:, :0]
    return *named.values(), gradient


def scores_of(
    logits: tf.Tensor, labels: tf.Tensor, targeted: tf.Tensor, softness: tf.Tensor
) -> dict[str, tf.Tensor]:
    """The scores of `Feedback` by name, from logits `(B, C)` and labels `(B,)`.

    Where `softness` `(B,)` is above 0, the margin's gradient is shared among the rivals by a
    softmax at that temperature. Its value stays as it is.
    """
    is_label = tf.range(tf.shape(logits)[1]) == labels[:, None]
    own = tf.reduce_sum(tf.where(is_label, logits, 0.0), axis=1)
    others = tf.where(is_label, logits.dtype.min, logits)
    # One rival takes the whole gradient, even of a tie: foreign victims pay for each class.
    is_rival = tf.one_hot(tf.argmax(others, axis=1), tf.shape(logits)[1], True, False)
    rival = tf.reduce_sum(tf.where(is_rival, logits, 0.0), axis=1)
    behind = tf.math.divide_no_nan(tf.maximum(others - rival[:, None], -1e6), softness[:, None])
    shares = tf.where(softness[:, None] > 0, tf.nn.softmax(behind), tf.cast(is_rival, logits.dtype))
    blend = tf.reduce_sum(tf.stop_gradient(shares) * (logits - tf.stop_gradient(logits)), axis=1)
    sign, total = tf.where(targeted, -1.0, 1.0), tf.reduce_logsumexp(logits, axis=1)
    safety = ABSOLUTE_MARGIN + RELATIVE_MARGIN * tf.stop_gradient(tf.abs(own))
    return {
        "margin": sign * (own - tf.stop_gradient(rival) - blend) + safety,
        "odds": sign * (own - tf.reduce_logsumexp(others, axis=1)),
        "gap": sign * (tf.exp(own - total) - tf.exp(rival - total)),
    }
