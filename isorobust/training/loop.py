"""Runs a recipe, with checkpoints and logs."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from tqdm.auto import tqdm

from isorobust import storage
from isorobust.training.recipes import Recipe

CHECKPOINT = "last.weights.h5"
CHECKPOINT_VERSION = 1


def train(
    model: keras.Model,
    x: np.ndarray,
    y: np.ndarray,
    recipe: Recipe | None = None,
    *,
    layers: Sequence[keras.Layer] = (),
    attack: Callable[[keras.Model], Any] | None = None,
    ratio: float = 0.5,
    cheap: bool = False,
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
        layers: Further augmentation after the recipe's, such as `RandomRotation`.
        attack: For adversarial training, makes an attack on the model that it is given.
        ratio: As for `AdversarialTrainer`.
        cheap: Likewise.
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
    augmenters = [*recipe.augmentation(_typical_radius(x)), *layers]
    step_on: Callable[..., dict[str, float]]
    if attack is None:
        trainer = _compile([*augmenters, model], recipe, steps)
        step_on, defense = functools.partial(trainer.train_on_batch, return_dict=True), None
    else:
        from isorobust.defenses import AdversarialTrainer  # Only this needs TensorFlow.

        trainer, made = _compile([model], recipe, steps), attack(model)
        options: dict[str, Any] = {"cheap": cheap, "augmentation": augmenters, "seed": recipe.seed}
        step_on = AdversarialTrainer(trainer, made, ratio, **options).train_on_batch
        defense = [repr(made), ratio, cheap]

    checkpoint = None
    if checkpoints is not None:
        settings = dataclasses.asdict(recipe) | {
            "model": [type(model).__name__, model.count_params()],
            "defense": [defense, *(_without_name(layer.get_config()) for layer in layers)],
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
                for name, value in step_on(*batch).items():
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


def _without_name(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key != "name"}


def _compile(layers: list[keras.Layer], recipe: Recipe, steps: int) -> keras.Model:
    """A new model around the caller's, so that its own `compile` settings survive."""
    trainer = keras.Sequential([keras.Input(layers[-1].input_shape[1:]), *layers])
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
