"""Keras preprocessing layers that perturb clouds `(B, N, D)` in training and nowhere else.

Each moves xyz, keeps normals perpendicular to the surface, and leaves other columns alone. Rows of
zeros that pad a cloud stay where they are, and are left out of its centroid. Each takes `seed`, and
`normals`: whether columns 3 to 5 are normals. By default they are if they have unit length.
"""

import math
from typing import Any, ClassVar

import keras
from keras import ops

from isorobust.geometry import Tensor
from isorobust.geometry.angles import AngleRange, angle_limits
from isorobust.geometry.isometries import noisy_rotation, rotation_matrix, turn
from isorobust.geometry.normals import LEAST_UNIT_SHARE, LENGTH_TOLERANCE, has_normals
from isorobust.geometry.padding import centroid, padding_mask

# The moved points, and the matrices `(B, 3, 3)` that move their normals, or None if those stay.
Moved = tuple[Tensor, Tensor | None]


class _Augmentation(keras.Layer):
    settings: ClassVar[tuple[str, ...]]

    def __init__(self, seed: int | None = None, normals: bool | None = None, **kwargs: Any) -> None:
        # In half precision a rotation would be no isometry.
        super().__init__(**{"dtype": "float32"} | kwargs)
        self.seed = seed
        self.normals = normals
        self.generator = keras.random.SeedGenerator(seed)

    def augment(self, points: Tensor, padding: Tensor) -> Moved:
        raise NotImplementedError

    def call(self, clouds: Tensor, training: bool = False) -> Tensor:
        if not training:
            return clouds
        padding = padding_mask(clouds, ops)
        points, matrices = self.augment(clouds[..., :3], padding)
        if clouds.shape[-1] < 6:
            has_normals([clouds], self.normals)  # This refuses `normals=True`.
        elif matrices is not None and self.normals is not False:
            points = ops.concatenate([points, self._moved_normals(clouds, matrices)], axis=-1)
        moved = ops.concatenate([points, clouds[..., points.shape[-1] :]], axis=-1)
        return ops.where(padding, clouds, moved)

    def _moved_normals(self, clouds: Tensor, matrices: Tensor) -> Tensor:
        before = clouds[..., 3:6]
        lengths, after = _length(before), turn(before, matrices)
        after *= ops.divide_no_nan(lengths, _length(after))
        if self.normals:
            return after
        # The rule of `are_unit_vectors`, in a form that can run inside a compiled train step.
        units = ops.count_nonzero(ops.abs(lengths - 1) <= LENGTH_TOLERANCE)
        share = ops.divide(units, ops.maximum(ops.count_nonzero(lengths), 1))
        return ops.where(share >= LEAST_UNIT_SHARE, after, before)

    def per_cloud_and_axis(self, clouds: Tensor, low: float, high: float) -> Tensor:
        shape = (ops.shape(clouds)[0], 1, 3)
        return keras.random.uniform(shape, low, high, clouds.dtype, self.generator)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        names = (*self.settings, "seed", "normals")
        return super().get_config() | {name: getattr(self, name) for name in names}


@keras.saving.register_keras_serializable("isorobust")
class RandomScale(_Augmentation):
    """Scales each axis of each cloud, about the origin, by a factor from `low` to `high`."""

    settings = ("low", "high")

    def __init__(self, low: float = 2 / 3, high: float = 3 / 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.low = low
        self.high = high

    def augment(self, points: Tensor, padding: Tensor) -> Moved:
        factors = self.per_cloud_and_axis(points, self.low, self.high)
        return points * factors, ops.eye(3, dtype=points.dtype) / factors


@keras.saving.register_keras_serializable("isorobust")
class RandomShift(_Augmentation):
    """Moves each cloud by up to `distance` along each axis."""

    settings = ("distance",)

    def __init__(self, distance: float = 0.2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.distance = distance

    def augment(self, points: Tensor, padding: Tensor) -> Moved:
        return points + self.per_cloud_and_axis(points, -self.distance, self.distance), None


@keras.saving.register_keras_serializable("isorobust")
class RandomJitter(_Augmentation):
    """Adds normal noise to every coordinate, cut off at `clip`."""

    settings = ("stddev", "clip")

    def __init__(self, stddev: float = 0.01, clip: float = 0.02, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stddev = stddev
        self.clip = clip

    def augment(self, points: Tensor, padding: Tensor) -> Moved:
        noise = keras.random.normal(ops.shape(points), 0, self.stddev, points.dtype, self.generator)
        return points + ops.clip(noise, -self.clip, self.clip), None


@keras.saving.register_keras_serializable("isorobust")
class RandomTurn(_Augmentation):
    """Turns each cloud by any angle about `axis` (`"x"`, `"y"` or `"z"`), through the origin."""

    settings = ("axis",)

    def __init__(self, axis: str = "z", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if axis not in ("x", "y", "z"):
            raise ValueError(f"axis must be 'x', 'y' or 'z', not {axis!r}.")
        self.axis = axis

    def augment(self, points: Tensor, padding: Tensor) -> Moved:
        angles = self.per_cloud_and_axis(points, -math.pi, math.pi)
        angles *= ops.one_hot("xyz".index(self.axis), 3, dtype=points.dtype)
        matrices = rotation_matrix(angles[:, 0])
        return turn(points, matrices), matrices


@keras.saving.register_keras_serializable("isorobust")
class RandomRotation(_Augmentation):
    """The random p-rotation of Zhao et al. (2020), about each cloud's centroid.

    Args:
        p: The chance that a cloud is rotated.
        max_angle: Its Euler angles are uniform within this: one number, or one per axis.
    """

    settings = ("p", "max_angle")

    def __init__(self, p: float = 1.0, max_angle: AngleRange = math.pi, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0 <= p <= 1:
            raise ValueError(f"p must be from 0 to 1, not {p!r}.")
        self.p = p
        self.max_angle = angle_limits(max_angle).tolist()

    def augment(self, points: Tensor, padding: Tensor) -> Moved:
        limits = ops.convert_to_tensor(list(self.max_angle), points.dtype)
        angles = self.per_cloud_and_axis(points, -1, 1)[:, 0] * limits
        chosen = self.per_cloud_and_axis(points, 0, 1)[..., :1] < self.p
        matrices = rotation_matrix(ops.where(chosen[:, 0], angles, 0))
        return ops.where(chosen, _about_centroid(points, padding, matrices), points), matrices


@keras.saving.register_keras_serializable("isorobust")
class RotationNoise(_Augmentation):
    """The rotations that `RotationSmoothing` draws at this `sigma`, to train a model for it."""

    settings = ("sigma",)

    def __init__(self, sigma: float = 0.2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sigma = sigma

    def augment(self, points: Tensor, padding: Tensor) -> Moved:
        noise = keras.random.normal((ops.shape(points)[0], 4), 0, 1, points.dtype, self.generator)
        matrices = noisy_rotation(noise, self.sigma)
        return _about_centroid(points, padding, matrices), matrices


def _about_centroid(points: Tensor, padding: Tensor, matrices: Tensor) -> Tensor:
    centroids = centroid(points, padding, ops)
    return turn(points - centroids, matrices) + centroids


def _length(vectors: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(vectors), axis=-1, keepdims=True))
