"""An iterative attack as pure functions on a batch's state, for any driver to run."""

import abc
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from isorobust.estimators import Feedback
from isorobust.geometry.padding import centroid, padding_mask, rows_in_mesh

# Named arrays with one row per cloud: NumPy on the host, tensors within a search.
State = dict[str, Any]
# The least and the greatest coordinates that a point may move to, if there are any.
Bounds = tuple[np.ndarray, np.ndarray] | None


def initial_state(labels: np.ndarray, targeted: bool, faces: Any) -> State:
    """The fields that every search reads."""
    count = len(labels)
    return {
        "label": labels.astype(np.int32),
        "targeted": np.full(count, targeted),
        "mesh_rows": rows_in_mesh(faces, count),  # Tells a vertex at the origin from padding.
        "step": np.zeros(count, np.int32),  # Passes in the current search.
        "queries": np.zeros(count, np.int32),  # Passes in all.
        "slack": np.zeros(count),  # Margin demanded on top, after a refuted success.
        "softness": np.zeros(count),  # Of the margin's gradient, as in `Estimator.feedback`.
        "exhaustive": np.zeros(count, bool),  # Whether to go on after a success, as for training.
        # Of the best attempt so far:
        "found": np.zeros(count, bool),
        "margin": np.full(count, np.inf),
        "cost": np.full(count, np.inf),
    }


class Search(abc.ABC):
    """One stage of an attack. Each step is `propose`, one pass of the victim, and `update`.

    These methods are TensorFlow in float64, must compile under XLA, and return only the fields
    that they change. What cannot compile goes in `draw` and `observe`, which run on the host.
    """

    # The score of `Feedback` whose gradient it needs, if any. True means the margin.
    needs_gradient: bool | str = False
    # Whether its fields with three axes have a row per point, and so vary in size between calls.
    per_point = False
    # Whether every attempt is an isometry, and so has the clean cloud's neighbourhoods.
    is_isometry = False
    # The most steps of a search that needs `draw` and `observe` around each, and otherwise 0.
    host_steps = 0

    @abc.abstractmethod
    def start(self, state: State) -> State:
        """The search's own fields, before its first step."""

    @abc.abstractmethod
    def propose(self, state: State, clouds: tf.Tensor) -> tf.Tensor:
        """The attempt to try next, made from the clean clouds."""

    @abc.abstractmethod
    def update(self, state: State, clouds: tf.Tensor, feedback: Feedback) -> State:
        """Learns from the attempt. `state["step"]` already counts it."""

    @abc.abstractmethod
    def done(self, state: State) -> tf.Tensor:
        """Which clouds need no further step. It must turn true as `state["step"]` grows."""

    def draw(self, state: State) -> State:
        """Random fields for the next step."""
        return {}

    def observe(self, state: State) -> None:  # noqa: B027
        """Sees the state after a step."""


def keep_best(state: State, margin: tf.Tensor, cost: tf.Tensor, **attempt: tf.Tensor) -> State:
    """Records the attempt where it is the best yet: success first, and then the lower cost."""
    found = margin < 0
    better = tf.where(found == state["found"], cost < state["cost"], found)
    attempt |= {"found": found, "margin": margin, "cost": cost}
    return {name: select(better, value, state[name]) for name, value in attempt.items()}


def padding_of(state: State, clouds: tf.Tensor) -> tf.Tensor:
    """`(B, N, 1)`: the rows of the clean clouds that are padding, which no attempt may move."""
    return padding_mask(clouds, ops, state["mesh_rows"])


def real_points(state: State, clouds: tf.Tensor) -> tf.Tensor:
    """`(B,)`: how many rows are not padding."""
    return tf.reduce_sum(tf.cast(~padding_of(state, clouds), tf.float64), axis=(1, 2))


def from_centroid(state: State, clouds: tf.Tensor) -> tf.Tensor:
    """`(B, N, 3)`: the vector from its cloud's centroid to each point, and 0 for padding."""
    padding = padding_of(state, clouds)
    return tf.where(padding, clouds[..., :3], clouds[..., :3] - centroid(clouds, padding, ops))


def select(condition: tf.Tensor, yes: tf.Tensor, no: tf.Tensor) -> tf.Tensor:
    """`tf.where` by cloud, for values with any further axes."""
    rank = max(tf.convert_to_tensor(value).shape.rank for value in (yes, no))
    return tf.where(tf.reshape(condition, [-1] + [1] * (rank - 1)), yes, no)


def full(state: State, value: Any, dtype: tf.DType = tf.float64) -> tf.Tensor:
    """`value`, a number or an array, once for each cloud."""
    value = tf.constant(value, dtype)
    return tf.broadcast_to(value, [tf.shape(state["step"])[0], *value.shape])


def dot(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """`(B,)`, over all other axes."""
    return tf.reduce_sum(first * second, axis=(1, 2))


def length(values: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(dot(values, values))


def scaled(values: tf.Tensor, factor: Any, divisor: Any = 1.0) -> tf.Tensor:
    """Each cloud's values times its factor over its divisor, or 0 where that is 0."""
    return values * tf.math.divide_no_nan(factor, tf.cast(divisor, tf.float64))[:, None, None]
