"""The distances that `CarliniWagner` keeps small. Each is a squared length, `(B,)`."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from scipy.spatial import KDTree

from isorobust.attacks.search import State, dot
from isorobust.attacks.spaces import Space
from isorobust.estimators.estimator import Faces
from isorobust.geometry import meshes
from isorobust.geometry.batches import pick
from isorobust.geometry.distances import root
from isorobust.geometry.padding import padding_of_shape

MEASURES = {
    "l2": "L2 norm",
    "chamfer": "root Chamfer distance",
    "hausdorff": "Hausdorff distance",
    "local_euclidean": "local Euclidean distance",
}
NEIGHBOURS, SMOOTHED_NEIGHBOURS = 30, 5
# A maximum's gradient would move one point a step, so descent follows this norm of the squares.
SOFT_MAXIMUM = 4


@dataclasses.dataclass(frozen=True)
class Penalty:
    """The named distance, plus `smoothness` times that between neighbours' displacements."""

    distance: str
    smoothness: float

    def context(self, clouds: Sequence[np.ndarray], faces: Faces) -> State:
        """`neighbours` `(B, N, K)`, nearest first: in space, or on a mesh by its edges."""
        if self.distance != "local_euclidean" and not self.smoothness:
            return {}
        count = NEIGHBOURS if self.distance == "local_euclidean" else SMOOTHED_NEIGHBOURS
        if faces:
            found = [meshes.breadth_first(each, len(clouds[0]), count) for each in faces]
        else:
            found = [_nearest(cloud[:, :3], count) for cloud in clouds]
        return {"neighbours": np.array(found, np.int32)}

    def __call__(
        self, state: State, clouds: tf.Tensor, space: Space
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """For the trial: the distance itself, unsquared, then the penalty, and its gradient."""
        trial, clean = state["trial"], clouds[..., :3]
        with tf.GradientTape() as tape:
            tape.watch(trial)
            moved = space.attempt(state, clean, trial)
            square, soft = self._squares(state, clean, moved, space)
            rough = self.smoothness and self.smoothness * self._roughness(state, moved - clean)
            descended = soft + rough
        gradient = tf.convert_to_tensor(tape.gradient(descended, trial))
        distance = space.norm(state, clouds, trial) if self.distance == "l2" else tf.sqrt(square)
        return distance, square + rough, gradient

    def _squares(
        self, state: State, clean: tf.Tensor, moved: tf.Tensor, space: Space
    ) -> tuple[tf.Tensor, ...]:
        if self.distance == "l2":
            return (dot(state["trial"], state["trial"]),) * 2
        if self.distance == "local_euclidean":
            before, after = (
                root(tf.reduce_sum((pick(x, state["neighbours"]) - x[:, :, None]) ** 2, axis=3))
                for x in (clean, moved)
            )
            return (dot(after - before, after - before),) * 2
        gaps = [(way, tf.cast(real, way.dtype)) for way, real in space.gaps(state, moved, clean)]
        if self.distance == "chamfer":
            means = (tf.reduce_sum(way * real, 1) / tf.reduce_sum(real, 1) for way, real in gaps)
            return (sum(means),) * 2
        both = tf.concat([way * real for way, real in gaps], axis=1)
        largest = tf.stop_gradient(tf.reduce_max(both, axis=1))
        weights = tf.math.divide_no_nan(tf.stop_gradient(both), largest[:, None]) ** (
            SOFT_MAXIMUM - 1
        )
        return largest, tf.math.divide_no_nan(
            tf.reduce_sum(weights * both, axis=1), tf.reduce_sum(weights, axis=1)
        )

    def _roughness(self, state: State, shift: tf.Tensor) -> tf.Tensor:
        """On the scale of the distance: a sum over the points, or a mean."""
        around = tf.reduce_mean(pick(shift, state["neighbours"][..., :SMOOTHED_NEIGHBOURS]), axis=2)
        total = tf.reduce_mean if self.distance in ("chamfer", "hausdorff") else tf.reduce_sum
        return total(tf.reduce_sum((shift - around) ** 2, axis=2), axis=1)


def _nearest(points: np.ndarray, count: int) -> np.ndarray:
    """The rows `(N, count)` of each point's nearest others. Padding has only itself."""
    real = np.flatnonzero(~padding_of_shape(points))
    ranks = np.minimum(np.arange(count) + 2, len(real))
    neighbours = np.tile(np.arange(len(points))[:, None], count)
    neighbours[real] = real[KDTree(points[real]).query(points[real], ranks)[1]]
    return neighbours
