"""Boxes of Euler angles, for R = Rx·Ry·Rz: what lies in them, and how to cover them."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

AngleRange = float | Sequence[float]
# SciPy's name for Rx·Ry·Rz.
ORDER = "XYZ"


def angle_limits(max_angle: AngleRange) -> np.ndarray:
    """One limit per axis, from one number or three."""
    limits = np.asarray(max_angle)
    if limits.dtype.kind not in "iuf" or limits.shape not in ((), (3,)):
        raise ValueError(f"max_angle must be one number or one per axis, not {max_angle!r}.")
    if not ((limits >= 0) & (limits <= np.pi + 1e-6)).all():
        raise ValueError(f"max_angle is in radians and must be from 0 to π, not {max_angle!r}.")
    return np.minimum(np.broadcast_to(limits, 3).astype(float), np.pi)


def in_range(angles: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Whether each triple `(B, 3)` lies in the box, up to rounding."""
    return (np.abs(angles) <= limits + 1e-9).all(axis=-1)


def euler_angles(matrices: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """The angles `(B, 3)` of the rotation nearest each matrix, which is its polar factor.

    Two triples give each rotation. This is the one with |θy| ≤ π/2, unless only the other lies
    within the limits.
    """
    left, _, right = np.linalg.svd(matrices)
    left[..., 2] *= np.linalg.det(left @ right)[..., None]
    angles = Rotation.from_matrix(left @ right).as_euler(ORDER, suppress_warnings=True)
    other = (angles * (1, -1, 1)) % (2 * np.pi) - np.pi
    return np.where((in_range(other, limits) & ~in_range(angles, limits))[:, None], other, angles)


def even_cover(limits: np.ndarray, gap: float, counts: tuple[int, int], seed: int) -> np.ndarray:
    """Angles `(M, 3)` in the box, each as far as can be from the identity and from those before.

    Distance is measured between rotations, so Euler angles' crowding near θy = ±π/2 does not
    matter. A small box yields its corners first.

    Args:
        limits: Of the box, `(3,)`.
        gap: The cover ends when no rotation in the box is farther than this angle from it.
        counts: The least and greatest M. A box of no size yields the identity alone.
        seed: For the candidates that the cover picks from.
    """
    least, most = counts
    lattice = np.array(list(itertools.product((1, -1, 0), repeat=3)))
    # Drawn from a larger box and clipped, many candidates land on faces and edges.
    scattered = np.random.default_rng(seed).uniform(-1.2, 1.2, (max(4096, 8 * most), 3))
    candidates = np.concatenate([lattice, scattered.clip(-1, 1)]) * limits
    quaternions = Rotation.from_euler(ORDER, candidates).as_quat()

    def distance_to(quaternion: np.ndarray) -> np.ndarray:
        return 2 * np.arccos(np.minimum(np.abs(quaternions @ quaternion), 1))

    distance = distance_to(Rotation.identity().as_quat())
    chosen: list[int] = []
    for _ in range(most):
        chosen.append(int(distance.argmax()))
        distance = np.minimum(distance, distance_to(quaternions[chosen[-1]]))
        if distance.max() <= (gap if len(chosen) >= least else 1e-6):
            break
    return candidates[chosen]
