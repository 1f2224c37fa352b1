"""Rotation and reflection matrices from their angles, differentiable on any Keras back end."""

from keras import ops

from isorobust.geometry import Tensor


def rotation_matrix(angles: Tensor) -> Tensor:
    """R = Rx·Ry·Rz, `(..., 3, 3)`, from Euler angles `(..., 3)` in radians.

    A point p turns to R·p. The product is written out because a GPU multiplies float32 matrices
    with errors near 1e-3, after which R would be no isometry.
    """
    cx, cy, cz = ops.unstack(ops.cos(angles), 3, axis=-1)
    sx, sy, sz = ops.unstack(ops.sin(angles), 3, axis=-1)
    rows = (
        (cy * cz, -cy * sz, sy),
        (cx * sz + sx * sy * cz, cx * cz - sx * sy * sz, -sx * cy),
        (sx * sz - cx * sy * cz, sx * cz + cx * sy * sz, cx * cy),
    )
    return ops.stack([ops.stack(row, axis=-1) for row in rows], axis=-2)


def reflection_matrix(angles: Tensor) -> Tensor:
    """I − 2vvᵀ, `(..., 3, 3)`, from the azimuth and polar angle `(..., 2)` of the normal v."""
    azimuth, polar = ops.unstack(angles, 2, axis=-1)
    normal = ops.stack(
        [ops.sin(polar) * ops.cos(azimuth), ops.sin(polar) * ops.sin(azimuth), ops.cos(polar)],
        axis=-1,
    )
    return ops.eye(3, dtype=normal.dtype) - 2 * normal[..., :, None] * normal[..., None, :]


def noisy_rotation(noise: Tensor, sigma: float) -> Tensor:
    """The rotation `(..., 3, 3)` of the quaternion 1 + `noise`·σ/2, from `(..., 4)` noise.

    With standard normal noise and a small σ, it turns by about σ radians around each axis.
    """
    w, x, y, z = ops.unstack(noise * sigma / 2, 4, axis=-1)
    w = w + 1
    rows = (
        (w * w + x * x - y * y - z * z, 2 * (x * y - w * z), 2 * (x * z + w * y)),
        (2 * (x * y + w * z), w * w - x * x + y * y - z * z, 2 * (y * z - w * x)),
        (2 * (x * z - w * y), 2 * (y * z + w * x), w * w - x * x - y * y + z * z),
    )
    length = w * w + x * x + y * y + z * z
    return ops.stack([ops.stack(row, axis=-1) / length[..., None] for row in rows], axis=-2)


def turn(points: Tensor, matrices: Tensor) -> Tensor:
    """Each point of `(..., N, 3)` times its matrix `(..., 3, 3)`, with no coarse matrix product."""
    return sum(points[..., i, None] * matrices[..., None, :, i] for i in range(3))
