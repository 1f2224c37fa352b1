"""What the attacks that apply one 3x3 matrix to each cloud have in common."""

import abc
import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from isorobust import settings
from isorobust.attacks import inputs
from isorobust.attacks.base import Attack
from isorobust.attacks.result import Result
from isorobust.attacks.search import Search, State
from isorobust.data.dataset import at_rows, same_size_groups
from isorobust.estimators.estimator import Faces
from isorobust.geometry.angles import AngleRange, angle_limits, in_range
from isorobust.geometry.linear import sigma, transform
from isorobust.geometry.normals import has_normals
from isorobust.geometry.padding import rows_in_mesh

CLOUDS_PER_TRANSFORM = 32


@dataclasses.dataclass(frozen=True, eq=False)
class IsometryResult(Result):
    """A `Result` in which each point p of a cloud with centroid c went to A·(p − c) + c.

    Attributes:
        matrix: A, `(B, 3, 3)`.
        sigma: `(B,)`, the spectral norm of AᵀA − I. It is 0 for an exact isometry.
        angles: `(B, 3)`, the Euler angles of the rotation in A, for R = Rx·Ry·Rz.
        in_range: `(B,)`, whether those lie within `max_angle`. Only CTRI can leave it.
    """

    matrix: np.ndarray
    sigma: np.ndarray
    angles: np.ndarray
    in_range: np.ndarray


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class IsometryAttack(Attack[IsometryResult]):
    """The base of attacks that turn, mirror or stretch a cloud about its centroid.

    Args:
        max_angle: The bound on each Euler angle of R = Rx·Ry·Rz, in radians: one number, or one
            per axis. With z up, `(0, 0, np.pi)` allows yaw only.
        normals: Whether columns 3 to 5 are normals, which then rotate with the points. By default
            they are if they have unit length. Other columns after xyz are never changed.

    Attributes:
        rotates_normals: What `normals` came to for the last clouds.
    """

    max_angle: AngleRange = np.pi
    normals: bool | None = settings.optional(settings.flag(False))

    result_type = IsometryResult

    @property
    def limits(self) -> np.ndarray:
        """`max_angle` for each axis."""
        return angle_limits(self.max_angle)

    def _check_settings(self) -> None:
        super()._check_settings()
        angle_limits(self.max_angle)

    def _check_shapes(self, clouds: Any, faces: Any) -> None:
        self.rotates_normals = has_normals(clouds, self.normals)

    def _traced_facts(self) -> Any:
        return self.rotates_normals

    def _result(self, x: Any, x_adv: Any, found: State) -> IsometryResult:
        if len(x_adv) and (bounds := self._bounds()):
            moved = (x_adv[row][:, :3] for row in np.flatnonzero(found["attacked"]))
            if any(((points < bounds[0]) | (points > bounds[1])).any() for points in moved):
                warnings.warn(
                    "Some rotated clouds reach beyond the classifier's clip_values. They are not "
                    "clipped, since they would then be rotations no longer.",
                    stacklevel=3,
                )
        return super()._result(x, x_adv, found)

    def _unperturbed(self, count: int) -> State:
        return {"matrix": np.tile(np.eye(3), (count, 1, 1)), "angles": np.zeros((count, 3))}

    def _perturb(self, clouds: tf.Tensor, state: State) -> tf.Tensor:
        return transform(clouds, state["matrix"], self.rotates_normals, state["mesh_rows"])

    def _findings(self, state: State) -> State:
        matrix, angles = state["matrix"], state["angles"]
        # Rounded, so that an isometry's σ is exactly 0.
        sigmas = np.abs(np.round(sigma(matrix).numpy(), 12))
        within = in_range(angles, self.limits)
        return {"matrix": matrix, "sigma": sigmas, "angles": angles, "in_range": within}


def apply_matrices(
    clouds: np.ndarray, matrices: np.ndarray, normals: bool, faces: Faces = None
) -> np.ndarray:
    """The very arithmetic of a search's attempts, so that what is returned is what was tried."""
    points, mesh_rows = tf.constant(clouds, tf.float64), rows_in_mesh(faces, len(clouds))
    return transform(points, tf.constant(matrices), normals, mesh_rows).numpy()


def transformed(
    clouds: Sequence[np.ndarray], matrices: np.ndarray, normals: bool, faces: Faces
) -> list[np.ndarray]:
    """Clouds of any sizes as an attack with these matrices returns them."""
    results = inputs.writable_copy(list(clouds))
    for rows in same_size_groups(clouds, CLOUDS_PER_TRANSFORM):
        batch = np.array(at_rows(clouds, rows))
        moved = apply_matrices(batch, matrices[rows], normals, at_rows(faces, rows))
        for row, cloud in zip(rows, moved, strict=True):
            results[row][...] = cloud
    return results


class MatrixSearch(Search):
    """A search whose attempts are matrices."""

    def __init__(self, attack: IsometryAttack) -> None:
        self.limits = attack.limits
        self.normals = attack.rotates_normals

    @abc.abstractmethod
    def matrix(self, state: State) -> tf.Tensor:
        """The matrices `(B, 3, 3)` to try next."""

    def propose(self, state: State, clouds: tf.Tensor) -> tf.Tensor:
        return transform(clouds, self.matrix(state), self.normals, state["mesh_rows"])

    def pull_back(
        self,
        state: State,
        gradient: tf.Tensor,
        clouds: tf.Tensor,
        matrix: Callable[..., tf.Tensor],
        *inputs: Any,
    ) -> Any:
        """Carries a gradient from the attempt back to the inputs of `matrix(*inputs)`."""
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            attempt = transform(clouds, matrix(*inputs), self.normals, state["mesh_rows"])
        return tape.gradient(attempt, inputs, output_gradients=gradient)
