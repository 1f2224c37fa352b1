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
from isorobust.attacks.search import Search, State
from isorobust.attacks.spaces import Space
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
        try:
            self._victim.predict([larger])
        except Exception as error:  # The user's code may object in any way.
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
        return [_Seeding(), AdaptiveWeight(_Appended(False), *goal)]

    def _perturb(self, clouds: tf.Tensor, state: State) -> tf.Tensor:
        return _Appended(False).attempt(state, clouds, state["best"])


class _Appended(Space):
    """Displacements of copies of the points at `origin`."""

    def expand(self, state: State, coefficients: tf.Tensor) -> tf.Tensor:
        return tf.convert_to_tensor(coefficients)

    def attempt(self, state: State, clouds: tf.Tensor, coefficients: tf.Tensor) -> tf.Tensor:
        copies = pick(clouds, state["origin"][..., 0])
        return tf.concat([clouds, super().attempt(state, copies, coefficients)], axis=1)

    def gaps(self, moved: tf.Tensor, clean: tf.Tensor) -> list[tf.Tensor]:
        size = tf.shape(clean)[1]  # The clean points are in both.
        return [tf.pad(squared_gaps(moved[:, size:], clean), ((0, 0), (size, 0)))]


class _Seeding(Search):
    """One pass over the clean cloud, for the points on which the model depends most."""

    needs_gradient = per_point = True

    def start(self, state: State) -> State:
        return {}

    def propose(self, state: State, clouds: tf.Tensor) -> tf.Tensor:
        return clouds

    def update(self, state: State, clouds: tf.Tensor, feedback: Feedback) -> State:
        saliency = tf.reduce_sum(feedback.gradient[..., :3] ** 2, axis=2)
        origin = tf.argsort(-saliency, axis=1, stable=True)[:, : tf.shape(state["origin"])[1]]
        outward = clouds[..., :3] - tf.reduce_mean(clouds[..., :3], axis=1, keepdims=True)
        return {"origin": origin[..., None], "trial": LIFT * pick(outward, origin)}

    def done(self, state: State) -> tf.Tensor:
        return state["step"] > 0
