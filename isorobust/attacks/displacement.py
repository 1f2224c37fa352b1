"""What the attacks that move each point by a vector of its own have in common."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from isorobust.attacks.base import Attack
from isorobust.attacks.result import Result
from isorobust.attacks.search import Search, State, from_centroid
from isorobust.attacks.spaces import Space
from isorobust.estimators.estimator import Faces
from isorobust.spectral import Bases


@dataclasses.dataclass(frozen=True, eq=False)
class SurfaceResult(Result):
    """A `Result` of an attack that moves, drops or adds points.

    Attributes:
        distortion: `(B,)`, the size of the change, as the attack's `measure` describes it.
    """

    distortion: np.ndarray


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class SurfaceAttack(Attack[SurfaceResult]):
    """The base of attacks that change a shape point by point. Columns after xyz never change."""

    needs_gradient = True
    result_type: ClassVar[type[SurfaceResult]] = SurfaceResult
    batches_per_group: ClassVar[int] = 4

    @property
    def measure(self) -> str:
        """What the result's `distortion` is."""
        raise NotImplementedError

    def _unperturbed(self, count: int) -> State:
        return {"distortion": np.zeros(count)}

    def _findings(self, state: State) -> State:
        return {"distortion": state["distortion"]}

    def _traced_facts(self) -> Any:
        return [each.tolist() for each in self._bounds() or ()]

    def _objection_to(self, cloud: np.ndarray) -> Exception | None:
        """What the model raises for a cloud of this size, if anything."""
        try:
            self._victim.predict([cloud])
        except Exception as error:  # The user's code may object in any way.
            return error
        return None

    def _refuse_meshes(self, faces: Faces) -> None:
        if faces is not None and self._victim.takes_faces:
            raise ValueError(f"{type(self).__name__} changes clouds, and this model takes meshes.")


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class DisplacementAttack(SurfaceAttack):
    """The base of attacks on X + V.

    Attributes:
        bases: The eigenbases found so far, if there is a band limit. Several attacks can share one.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.bases = Bases()

    def _space(self) -> Space:
        raise NotImplementedError

    def _context(self, clouds: Sequence[np.ndarray], faces: Faces) -> State:
        return self._space().context([cloud[:, :3] for cloud in clouds], faces, self.bases)

    def _perturb(self, clouds: tf.Tensor, state: State) -> tf.Tensor:
        return self._space().attempt(state, clouds, state["best"])


class DisplacementSearch(Search):
    """A search whose attempts are the `trial` coefficients of a `Space`."""

    per_point = True

    def __init__(self, space: Space) -> None:
        self.space = space

    def propose(self, state: State, clouds: tf.Tensor) -> tf.Tensor:
        return self.space.attempt(state, clouds, state["trial"])


def radius(state: State, clouds: tf.Tensor) -> tf.Tensor:
    """`(B,)`: how far each cloud's farthest point is from its centroid. Defaults follow it."""
    return tf.sqrt(tf.reduce_max(tf.reduce_sum(from_centroid(state, clouds) ** 2, axis=2), axis=1))
