"""Dropping points by saliency (Zheng, Chen, Yuan, Li and Ren, ICCV 2019)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from isorobust import settings
from isorobust.attacks.displacement import SurfaceAttack
from isorobust.attacks.search import Search, State, full, keep_best, padding_of
from isorobust.estimators import Feedback
from isorobust.estimators.estimator import Faces
from isorobust.geometry.batches import pick, scatter, with_stand_ins
from isorobust.geometry.padding import real_rows

# The field drops 200 of 1,024 points, 5 at a time.
USUAL_SHARE, USUAL_ROUNDS = 200 / 1024, 40


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class PointDrop(SurfaceAttack):
    """Drops the points whose move to the centre would help most, until the model is fooled.

    A cloud keeps its shape, as models with a fixed N need: copies of kept points stand in the rows
    of the dropped ones. A success must also fool the model once those rows are really removed,
    unless the model takes no other N.

    Args:
        num_points: The most to drop. By default, 200 in 1,024. Padding does not count.
        max_iter: The rounds over which they are spread.
    """

    num_points: int | None = settings.optional(settings.count(1, least=1))
    max_iter: int = settings.count(USUAL_ROUNDS, least=1)

    @property
    def measure(self) -> str:
        return "points dropped"

    def _check_shapes(self, clouds: Any, faces: Faces) -> None:
        self._refuse_meshes(faces)
        if (self.num_points or 1) >= (fewest := min(map(np.sum, real_rows(clouds, None)))):
            raise ValueError(f"Cannot drop {self.num_points or 1} of {fewest} points.")
        self._takes_fewer_points = self._objection_to(clouds[0][1:]) is None

    def _context(self, clouds: Sequence[np.ndarray], faces: Faces) -> State:
        is_real = np.array(real_rows(clouds, None))
        points = [
            cloud[rows, :3].astype(float) for cloud, rows in zip(clouds, is_real, strict=True)
        ]
        budgets = [self.num_points or max(1, round(USUAL_SHARE * len(each))) for each in points]
        return {
            "trial": np.ones((*is_real.shape, 1), bool),
            "best": np.ones((*is_real.shape, 1), bool),
            "budget": np.array(budgets, np.int32),
            "centre": np.array([np.median(each, axis=0) for each in points]),
        }

    def _searches(self) -> Sequence[Search]:
        return [_Dropping(self.max_iter)]

    def _perturb(self, clouds: tf.Tensor, state: State) -> tf.Tensor:
        return pick(clouds, _sources(state, clouds, state["best"]))

    def _judge(self, x_adv: Any, faces: Faces, state: State) -> tuple[np.ndarray, Any]:
        prediction, passes = super()._judge(x_adv, faces, state)
        # Copies crowd a point's neighbourhood, which can fool a model where removal does not.
        doubted = self._fooled(prediction, state["label"]) & self._takes_fewer_points
        if len(rows := np.flatnonzero(doubted)):
            smaller = [x_adv[row][state["best"][row, :, 0]] for row in rows]
            removed = self._victim.predict(smaller, self.batch_size)
            refuted = ~self._fooled(removed, state["label"][rows])
            prediction[rows[refuted]] = removed[refuted]
        return prediction, passes + doubted


class _Dropping(Search):
    """`trial` and `best` mark the points that stay."""

    needs_gradient = "odds"
    per_point = True

    def __init__(self, rounds: int) -> None:
        self.rounds = rounds

    def start(self, state: State) -> State:
        return {"spent": full(state, False, tf.bool)}

    def propose(self, state: State, clouds: tf.Tensor) -> tf.Tensor:
        return pick(clouds, _sources(state, clouds, state["trial"]))

    def update(self, state: State, clouds: tf.Tensor, feedback: Feedback) -> State:
        stays, budget, margin = state["trial"][..., 0], state["budget"], feedback.margin
        dropped = tf.reduce_sum(tf.cast(~stays, tf.int32), axis=1)
        distortion = tf.cast(dropped, tf.float64)
        best = keep_best(state, margin, margin, best=state["trial"], distortion=distortion)

        sources = _sources(state, clouds, state["trial"])
        gradient = scatter(feedback.gradient[..., :3], sources, tf.shape(stays)[1])
        outward = clouds[..., :3] - state["centre"][:, None]
        saliency = tf.norm(outward, axis=2) * tf.reduce_sum(gradient * outward, axis=2)
        saliency = tf.where(padding_of(state, clouds)[..., 0], tf.float64.min, saliency)
        order = tf.argsort(tf.where(stays, -saliency, -np.inf), axis=1, stable=True)
        wanted = tf.maximum(dropped + 1, -(-budget * state["step"] // self.rounds))
        stays = tf.argsort(order, axis=1) >= tf.minimum(wanted, budget)[:, None]
        return best | {"trial": stays[..., None], "spent": dropped == budget}

    def done(self, state: State) -> tf.Tensor:
        return state["found"] | state["spent"]


def _sources(state: State, clouds: tf.Tensor, stays: tf.Tensor) -> tf.Tensor:
    """The row `(B, N)` that each row shows: its own, or for a dropped one a real point's."""
    padding = padding_of(state, clouds)[..., 0]
    own = tf.range(tf.shape(padding)[1])
    return tf.where(padding, own, with_stand_ins(stays[..., 0] & ~padding))
