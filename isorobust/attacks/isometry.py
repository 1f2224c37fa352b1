"""What the attacks that apply one 3x3 matrix to each cloud have in common."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from isorobust import settings
from isorobust.attacks.base import Attack
from isorobust.attacks.result import Result
from isorobust.attacks.search import Search, State
from isorobust.geometry.angles import AngleRange, angle_limits, in_range
from isorobust.geometry.linear import sigma, transform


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
        normals: Whether columns 3 to 5 are normals, which then turn with the points. Other
            columns after xyz are never changed.
    """

    max_angle: AngleRange = np.pi
    normals: bool = settings.flag(False)

    result_type = IsometryResult

    @property
    def limits(self) -> np.ndarray:
        """`max_angle` for each axis."""
        return angle_limits(self.max_angle)

    def _check_settings(self) -> None:
        super()._check_settings()
        angle_limits(self.max_angle)

    def _check_shapes(self, clouds: Any, faces: Any) -> None:
        check_normals(clouds[0], self.normals)

    def _unperturbed(self, count: int) -> State:
        return {"matrix": np.tile(np.eye(3), (count, 1, 1)), "angles": np.zeros((count, 3))}

    def _perturb(self, clouds: tf.Tensor, state: State) -> tf.Tensor:
        return transform(clouds, state["matrix"], self.normals)

    def _findings(self, state: State) -> State:
        matrix, angles = state["matrix"], state["angles"]
        # Rounded, so that an isometry's σ is exactly 0.
        sigmas = np.abs(np.round(sigma(matrix).numpy(), 12))
        within = in_range(angles, self.limits)
        return {"matrix": matrix, "sigma": sigmas, "angles": angles, "in_range": within}


def check_normals(cloud: np.ndarray, normals: bool) -> None:
    if normals and cloud.shape[1] < 6:
        raise ValueError(f"normals=True needs 6 columns, but clouds have {cloud.shape[1]}.")


def apply_matrices(clouds: np.ndarray, matrices: np.ndarray, normals: bool) -> np.ndarray:
    """The very arithmetic of a search's attempts, so that what is returned is what was tried."""
    return transform(tf.constant(clouds, tf.float64), tf.constant(matrices), normals).numpy()


class MatrixSearch(Search):
    """A search whose attempts are matrices."""

    def __init__(self, attack: IsometryAttack) -> None:
        self.limits = attack.limits
        self.normals = attack.normals

    @abc.abstractmethod
    def matrix(self, state: State) -> tf.Tensor:
        """The matrices `(B, 3, 3)` to try next."""

    def propose(self, state: State, clouds: tf.Tensor) -> tf.Tensor:
        return transform(clouds, self.matrix(state), self.normals)

    def pull_back(
        self, gradient: tf.Tensor, clouds: tf.Tensor, matrix: Callable[..., tf.Tensor], *inputs: Any
    ) -> Any:
        """Carries a gradient from the attempt back to the inputs of `matrix(*inputs)`."""
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            attempt = transform(clouds, matrix(*inputs), self.normals)
        return tape.gradient(attempt, inputs, output_gradients=gradient)
