"""The recipe that trains a cloud classifier: augmentation, schedule and checkpoints."""

import contextlib
import dataclasses
import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
from tqdm.auto import tqdm

from isorobust import storage
from isorobust.data.augmentation import RandomJitter, RandomScale, RandomShift, RandomTurn

CHECKPOINT = "last.weights.h5"
CHECKPOINT_VERSION = 1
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
}


def train(
    model: keras.Model,
    x: np.ndarray,
    y: np.ndarray,
    recipe: Recipe | None = None,
    *,
    checkpoints: storage.PathLike | None = None,
    logs: storage.PathLike | None = None,
    verbose: bool = True,
) -> list[dict[str, float]]:
    """Fits `model`, which returns logits, in place.

    Args:
        model: Takes any number of points, or as many as `x` has.
        x: Clouds `(B, N, 3)`.
        y: Class indices `(B,)`.
        recipe: How to train.
        checkpoints: A folder that holds the last finished epoch. The same call resumes from it.
        logs: A folder for TensorBoard, which gets what is returned after each epoch.
        verbose: Whether to show progress.

    Returns:
        The loss and accuracy of each epoch that this call ran.
    """
    recipe = recipe or Recipe()
    order = np.random.default_rng(recipe.seed).permutation(len(x))
    held_out, fitted = np.split(order, [int(recipe.validation_split * len(x))])
    if len(fitted) < 2:
        raise ValueError(f"Training needs at least two clouds, and has {len(fitted)}.")
    batch_size = min(recipe.batch_size, len(fitted))
    steps = len(fitted) // batch_size
    targets = keras.utils.to_categorical(y, model.output_shape[-1]).astype(np.float32)
    if model.input_shape[1] is not None:
        recipe = dataclasses.replace(recipe, point_schedule=())
    trainer = _compile(model, recipe, steps, radius=_typical_radius(x))

    checkpoint = None
    if checkpoints is not None:
        settings = dataclasses.asdict(recipe) | {
            "model": [type(model).__name__, model.count_params()],
            "data": storage.fingerprint([*x, y]),
        }
        checkpoint = Path(checkpoints, CHECKPOINT)
        storage.claim_folder(checkpoints, "training", CHECKPOINT_VERSION, settings, [CHECKPOINT])
        if checkpoint.exists():
            trainer.load_weights(checkpoint)

    history = []
    for epoch in range(int(trainer.optimizer.iterations.numpy()) // steps, recipe.epochs):
        rng = np.random.default_rng([recipe.seed, epoch])
        # Whole batches only: a last batch of one or two clouds would upset batch norm.
        batches = rng.permutation(fitted)[: steps * batch_size].reshape(steps, batch_size)
        with tqdm(batches, f"Epoch {epoch + 1}/{recipe.epochs}", disable=not verbose) as bar:
            sums: dict[str, float] = {}
            for step, rows in enumerate(bar):
                points = recipe.points_at((epoch + step / steps) / recipe.epochs, x.shape[1])
                batch = _sample(x, rows, points, rng), targets[rows]
                for name, value in trainer.train_on_batch(*batch, return_dict=True).items():
                    sums[name] = sums.get(name, 0.0) + float(value)
                scores = {name: total / (step + 1) for name, total in sums.items()}
                if step == steps - 1 and len(held_out):
                    batch = _sample(x, held_out, points, rng), targets[held_out]
                    found = trainer.evaluate(*batch, batch_size, verbose=0, return_dict=True)
                    scores |= {f"val_{name}": value for name, value in found.items()}
                bar.set_postfix(scores, refresh=False)
        history.append(scores)
        if checkpoint:
            with storage.atomic(checkpoint) as scratch:
                trainer.save_weights(scratch)
        if logs is not None:
            _log(logs, scores, epoch)
    return history


def discard_checkpoints(folder: Path) -> None:
    """Deletes what `train` wrote there, and the folder if that was all."""
    for name in CHECKPOINT, storage.SETTINGS:
        (folder / name).unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()


def _sample(x: np.ndarray, rows: np.ndarray, points: int, rng: np.random.Generator) -> np.ndarray:
    """Row by row, since `x` may be a memory map larger than memory."""
    return np.array([rng.choice(x[row], points, replace=False) for row in rows], np.float32)


def _log(folder: storage.PathLike, scores: dict[str, float], epoch: int) -> None:
    from tensorboard.summary import Writer

    with contextlib.closing(Writer(str(folder))) as writer:
        for name, value in scores.items():
            writer.add_scalar(name, value, epoch + 1)


def _typical_radius(x: np.ndarray) -> float:
    sample = x[:: math.ceil(len(x) / 256)]
    centred = sample - sample.mean(axis=1, keepdims=True)
    return float(np.median(np.linalg.norm(centred, axis=-1).max(axis=1)))


def _compile(model: keras.Model, recipe: Recipe, steps: int, radius: float) -> keras.Model:
    """The model behind its augmentation, so that the caller's own `compile` settings survive."""
    seed = 4 * recipe.seed
    trainer = keras.Sequential(
        [
            keras.Input((None, 3)),
            *([RandomTurn(recipe.turn_axis, seed=seed)] if recipe.turn_axis else []),
            RandomScale(1 / recipe.max_scale, recipe.max_scale, seed=seed + 1),
            RandomShift(recipe.max_shift * radius, seed=seed + 2),
            RandomJitter(0.01 * radius, 0.02 * radius, seed=seed + 3),
            model,
        ]
    )
    warmup = steps if recipe.epochs > 1 else 0
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, recipe.epochs * steps - warmup, warmup_target=recipe.learning_rate, warmup_steps=warmup
    )
    optimizer = keras.optimizers.AdamW(rate, weight_decay=recipe.weight_decay)
    optimizer.exclude_from_weight_decay(var_names=["gamma", "beta", "bias"])
    loss = keras.losses.CategoricalCrossentropy(True, label_smoothing=recipe.label_smoothing)
    trainer.compile(optimizer, loss, metrics=["accuracy"], jit_compile=True)
    optimizer.build(trainer.trainable_variables)
    return trainer
