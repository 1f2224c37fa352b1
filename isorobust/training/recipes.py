"""How to train: schedule and augmentation."""

import dataclasses
from typing import Any

import keras

from isorobust.data import augmentation

MIN_POINTS = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to train.

    Args:
        epochs: Passes over the data.
        batch_size: Clouds per step.
        learning_rate: Of AdamW, reached after one epoch and then lowered to 0 on a cosine.
        weight_decay: Of AdamW.
        label_smoothing: The share of each label that is spread over all classes.
        max_scale: Augmentation scales each axis by a factor from 1/`max_scale` to `max_scale`.
        max_shift: It moves clouds along each axis by up to this share of their radius.
        turn_axis: `"x"`, `"y"` or `"z"` to also augment with turns about that axis.
        point_schedule: Pairs of (share of the steps so far, share of the points). Weights do not
            depend on the number of points, so most steps see small samples, and the last fit the
            batch statistics to whole clouds.
        validation_split: The share of clouds that is held out and scored after each epoch.
        seed: For the split, the order and the augmentation.
    """

    epochs: int = 32
    batch_size: int = 32
    learning_rate: float = 1e-3
    weight_decay: float = 0.05
    label_smoothing: float = 0.2
    max_scale: float = 1.25
    max_shift: float = 0.1
    turn_axis: str | None = None
    point_schedule: tuple[tuple[float, float], ...] = (
        (0.55, 1 / 8),
        (0.87, 1 / 4),
        (0.96, 1 / 2),
        (1.0, 1.0),
    )
    validation_split: float = 0.03
    seed: int = 0

    def __post_init__(self) -> None:
        if self.epochs < 1 or self.batch_size < 2:
            raise ValueError("Training needs at least one epoch and a batch_size of at least 2.")
        if not (self.max_scale >= 1 and self.max_shift >= 0 and self.learning_rate > 0):
            raise ValueError("Training needs max_scale ≥ 1, max_shift ≥ 0 and learning_rate > 0.")
        if not 0 <= self.validation_split < 1:
            raise ValueError("validation_split must be at least 0 and below 1.")

    def points_at(self, progress: float, available: int) -> int:
        """How many of a cloud's points a step samples, after this share of all steps."""
        share = next((share for end, share in self.point_schedule if progress < end), 1.0)
        return min(available, max(MIN_POINTS, round(share * available)))

    def augmentation(self, radius: float, normals: bool | None = None) -> list[keras.Layer]:
        """New layers, for clouds of about this radius whose columns 3 to 5 may be normals."""
        seed, axis = 4 * self.seed, self.turn_axis
        return [
            *([augmentation.RandomTurn(axis, seed=seed, normals=normals)] if axis else []),
            augmentation.RandomScale(
                1 / self.max_scale, self.max_scale, seed=seed + 1, normals=normals
            ),
            augmentation.RandomShift(self.max_shift * radius, seed=seed + 2),
            augmentation.RandomJitter(0.01 * radius, 0.02 * radius, seed=seed + 3),
        ]


_LOCAL: dict[str, Any] = {
    "learning_rate": 2e-3,
    # Their cost grows with the square of the points.
    "point_schedule": ((0.45, 1 / 8), (0.85, 1 / 4), (0.985, 1 / 2), (1.0, 1.0)),
}
# What Zhao et al. (2020) trained their victims with, apart from `turn_axis`.
PAPER_AUGMENTATION: dict[str, Any] = {"max_scale": 1.5, "max_shift": 0.2}
# The recipes of the shipped weights, and the defaults of `isorobust train`.
RECIPES = {
    "pointnet": Recipe(),
    "pointnet2": Recipe(epochs=14, **_LOCAL),
    "pointnet2_msg": Recipe(epochs=14, **_LOCAL),
    "dgcnn": Recipe(epochs=8, **_LOCAL),
    "rscnn": Recipe(epochs=16, **_LOCAL),
    "momentnet": Recipe(
        epochs=36,
        learning_rate=3e-3,
        max_scale=1.15,
        point_schedule=((0.86, 1 / 2), (0.98, 0.7), (1.0, 1.0)),
    ),
}
