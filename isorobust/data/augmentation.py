"""Keras preprocessing layers that perturb clouds `(B, N, 3)` in training and nowhere else."""

import math
from typing import Any, ClassVar

import keras
from keras import ops

from isorobust.geometry import Tensor
from isorobust.geometry.angles import AngleRange, angle_limits
from isorobust.geometry.isometries import noisy_rotation, rotation_matrix, turn


class _Augmentation(keras.Layer):
    settings: ClassVar[tuple[str, ...]]

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed
        self.generator = keras.random.SeedGenerator(seed)

    def augment(self, clouds: Tensor) -> Tensor:
        raise NotImplementedError

    def call(self, clouds: Tensor, training: bool = False) -> Tensor:
        return self.augment(clouds) if training else clouds

    def per_cloud_and_axis(self, clouds: Tensor, low: float, high: float) -> Tensor:
        shape = (ops.shape(clouds)[0], 1, 3)
        return keras.random.uniform(shape, low, high, clouds.dtype, self.generator)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {key: getattr(self, key) for key in (*self.settings, "seed")}


@keras.saving.register_keras_serializable("isorobust")
class RandomScale(_Augmentation):
    """Scales each axis of each cloud, about the origin, by a factor from `low` to `high`."""

    settings = ("low", "high")

    def __init__(self, low: float = 2 / 3, high: float = 3 / 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.low = low
        self.high = high

    def augment(self, clouds: Tensor) -> Tensor:
        return clouds * self.per_cloud_and_axis(clouds, self.low, self.high)


@keras.saving.register_keras_serializable("isorobust")
class RandomShift(_Augmentation):
    """Moves each cloud by up to `distance` along each axis."""

    settings = ("distance",)

    def __init__(self, distance: float = 0.2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.distance = distance

    def augment(self, clouds: Tensor) -> Tensor:
        return clouds + self.per_cloud_and_axis(clouds, -self.distance, self.distance)


@keras.saving.register_keras_serializable("isorobust")
class RandomJitter(_Augmentation):
    """Adds normal noise to every coordinate, cut off at `clip`."""

    settings = ("stddev", "clip")

    def __init__(self, stddev: float = 0.01, clip: float = 0.02, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stddev = stddev
        self.clip = clip

    def augment(self, clouds: Tensor) -> Tensor:
        noise = keras.random.normal(ops.shape(clouds), 0, self.stddev, clouds.dtype, self.generator)
        return clouds + ops.clip(noise, -self.clip, self.clip)


@keras.saving.register_keras_serializable("isorobust")
class RandomTurn(_Augmentation):
    """Turns each cloud by any angle about `axis` (`"x"`, `"y"` or `"z"`), through the origin."""

    settings = ("axis",)

    def __init__(self, axis: str = "z", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if axis not in ("x", "y", "z"):
            raise ValueError(f"axis must be 'x', 'y' or 'z', not {axis!r}.")
        self.axis = axis

    def augment(self, clouds: Tensor) -> Tensor:
        angles = self.per_cloud_and_axis(clouds, -math.pi, math.pi)
        angles *= ops.one_hot("xyz".index(self.axis), 3, dtype=clouds.dtype)
        return turn(clouds, rotation_matrix(angles[:, 0]))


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

    def augment(self, clouds: Tensor) -> Tensor:
        limits = ops.convert_to_tensor(list(self.max_angle), clouds.dtype)
        angles = self.per_cloud_and_axis(clouds, -1, 1)[:, 0] * limits
        chosen = self.per_cloud_and_axis(clouds, 0, 1)[..., :1] < self.p
        return ops.where(chosen, _about_centroid(clouds, rotation_matrix(angles)), clouds)


@keras.saving.register_keras_serializable("isorobust")
class RotationNoise(_Augmentation):
    """The rotations that `RotationSmoothing` draws at this `sigma`, to train a model for it."""

    settings = ("sigma",)

    def __init__(self, sigma: float = 0.2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sigma = sigma

    def augment(self, clouds: Tensor) -> Tensor:
        noise = keras.random.normal((ops.shape(clouds)[0], 4), 0, 1, clouds.dtype, self.generator)
        return _about_centroid(clouds, noisy_rotation(noise, self.sigma))


def _about_centroid(clouds: Tensor, matrices: Tensor) -> Tensor:
    centroids = ops.mean(clouds, axis=1, keepdims=True)
    return turn(clouds - centroids, matrices) + centroids
