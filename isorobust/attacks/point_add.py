"""Adding points near the surface (Xiang, Qi and Li, CVPR 2019)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from isorobust import settings
from isorobust.attacks import inputs
from isorobust.attacks.displacement import SurfaceAttack, SurfaceResult
from isorobust.attacks.least_distortion import AdaptiveWeight
from isorobust.attacks.losses import LOSSES
from isorobust.attacks.penalties import MEASURES, Penalty
from isorobust.attacks.search import Search, State, from_centroid, padding_of
from isorobust.attacks.spaces import Gaps, Space
from isorobust.estimators import Feedback
from isorobust.estimators.estimator import Faces
from isorobust.geometry.batches import pick
from isorobust.geometry.distances import squared_gaps

USUAL_POINTS = 512
# New points start this share farther from the centroid than their origin, so that they are seen.
LIFT = 0.01


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class PointAdd(SurfaceAttack):
    """Appends points beside the most salient ones, and moves them as `CarliniWagner` would.

    The clean points stay as they are, and come first. A cloud that is not attacked comes back
    unchanged in a list, and in an array with copies of its own points appended.

    Args:
        num_points: How many to add, at most N. By default half of N, up to 512.
        distance: `"chamfer"` or `"hausdorff"`, between the whole result and the clean cloud.
        kappa: How far past the boundary to go, in logits.
        max_iter: As for `CarliniWagner`.
    """

    num_points: int | None = settings.optional(settings.count(1, least=1))
    distance: str = settings.choice("chamfer", "hausdorff")
    kappa: float = settings.amount(0.0, zero_allowed=True)
    max_iter: int = settings.count(50, least=1)

    trains = False

    @property
    def measure(self) -> str:
        return MEASURES[self.distance]

    def run(
        self, x: Any, y: Any = None, faces: Any = None, *, progress: tqdm | None = None
    ) -> SurfaceResult:
        result = super().run(x, y, faces, progress=progress)
        spared = np.flatnonzero(~result.attacked)
        if isinstance(result.x_adv, list):
            for row in spared:
                result.x_adv[row] = result.x_adv[row][: len(x[row])]
        elif len(spared):
            result.prediction[spared] = self._predict(inputs.as_clouds(result.x_adv), None, spared)
            result.queries[spared] += 1
        return result

    def _added(self, size: int) -> int:
        return self.num_points or min(USUAL_POINTS, -(-size // 2))

    def _check_shapes(self, clouds: Any, faces: Faces) -> None:
        self._refuse_meshes(faces)
        if (self.num_points or 0) > (fewest := min(map(len, clouds))):
            raise ValueError(f"num_points must be at most the {fewest} points of the cloud.")
        larger = self._blank(clouds[0])
        if (error := self._objection_to(larger)) is not None:
            raise ValueError(f"PointAdd needs a model that takes {len(larger)} points.") from error

    def _blank(self, clouds: inputs.Clouds) -> Any:
        if isinstance(clouds, list):
            return list(map(self._blank, clouds))
        copies = clouds[..., : self._added(clouds.shape[-2]), :]
        return inputs.writable_copy(np.concatenate([clouds, copies], axis=-2))

    def _context(self, clouds: Sequence[np.ndarray], faces: Faces) -> State:
        shape = len(clouds), self._added(len(clouds[0]))
        moves = {name: np.zeros((*shape, 3)) for name in ("trial", "best")}
        return moves | {"origin": np.zeros((*shape, 1), np.int32)}

    def _searches(self) -> Sequence[Search]:
        goal = Penalty(self.distance, 0.0), LOSSES["f6"], self.kappa, self.max_iter
        return [_Seeding(), AdaptiveWeight(self._space(), *goal)]

    def _perturb(self, clouds: tf.Tensor, state: State) -> tf.Tensor:
        return self._space().attempt(state, clouds, state["best"])

    def _space(self) -> Space:
        # A new point has no row of its own in the bounds, so it keeps to those of every row.
        bounds = self._bounds()
        return _Appended(False, bounds and (bounds[0].max(axis=0), bounds[1].min(axis=0)))


class _Appended(Space):
    """Displacements of copies of the points at `origin`."""

    def expand(self, state: State, coefficients: tf.Tensor) -> tf.Tensor:
        return tf.convert_to_tensor(coefficients)

    def attempt(self, state: State, clouds: tf.Tensor, coefficients: tf.Tensor) -> tf.Tensor:
        copies = pick(clouds, state["origin"][..., 0])
        return tf.concat([clouds, super().attempt(state, copies, coefficients)], axis=1)

    def within_bounds(self, state: State, clouds: tf.Tensor, coefficients: tf.Tensor) -> tf.Tensor:
        return self.displacement(state, pick(clouds, state["origin"][..., 0]), coefficients)

    def gaps(self, state: State, moved: tf.Tensor, clean: tf.Tensor) -> list[Gaps]:
        size, padding = tf.shape(clean)[1], padding_of(state, clean)
        added = squared_gaps(moved[:, size:], clean, padding)
        is_real = tf.concat([~padding[..., 0], tf.ones_like(added, tf.bool)], axis=1)
        return [(tf.pad(added, ((0, 0), (size, 0))), is_real)]  # The clean points are in both.


class _Seeding(Search):
    """One pass over the clean cloud, for the points on which the model depends most."""

    needs_gradient = per_point = True

    def start(self, state: State) -> State:
        return {}

    def propose(self, state: State, clouds: tf.Tensor) -> tf.Tensor:
        return clouds

    def update(self, state: State, clouds: tf.Tensor, feedback: Feedback) -> State:
        saliency = tf.reduce_sum(feedback.gradient[..., :3] ** 2, axis=2)
        is_real = ~padding_of(state, clouds)[..., 0]
        order = tf.argsort(tf.where(is_real, -saliency, np.inf), axis=1, stable=True)
        # A cloud of few points and much padding lends some of them twice.
        ranks = tf.range(tf.shape(state["origin"])[1])
        ranks %= tf.reduce_sum(tf.cast(is_real, tf.int32), axis=1, keepdims=True)
        origin, outward = tf.gather(order, ranks, batch_dims=1), from_centroid(state, clouds)
        return {"origin": origin[..., None], "trial": LIFT * pick(outward, origin)}

    def done(self, state: State) -> tf.Tensor:
        return state["step"] > 0
