"""Runs a recipe, with checkpoints and logs."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from tqdm.auto import tqdm

from isorobust import storage
from isorobust.checkpoints import Checkpoint
from isorobust.devices import naming_batch_size
from isorobust.distribution import Team
from isorobust.training.recipes import Recipe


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
    """Fits `model`, which returns logits, in place, on all replicas of its strategy, if any.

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
    team, defense = Team.of(model), None
    with team.scope():
        augmenters = [*recipe.augmentation(_typical_radius(x)), *layers]
        trainer = _compile([model] if attack else [*augmenters, model], recipe, steps)
    step_on, test_on = _steps(trainer, team)
    if attack is not None:
        from isorobust.defenses import AdversarialTrainer  # Only this needs TensorFlow.

        made = attack(model)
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
        checkpoint = Checkpoint(checkpoints, settings, trainer, augmenters if attack else ())

    history, quiet = [], not (verbose and team.is_chief)
    for epoch in range(checkpoint.restore() if checkpoint else 0, recipe.epochs):
        rng = np.random.default_rng([recipe.seed, epoch])
        # Whole batches only: a last batch of one or two clouds would upset batch norm.
        batches = rng.permutation(fitted)[: steps * batch_size].reshape(steps, batch_size)
        with (
            tqdm(batches, f"Epoch {epoch + 1}/{recipe.epochs}", disable=quiet) as bar,
            naming_batch_size(batch_size),
        ):
            sums: dict[str, float] = {}
            for step, rows in enumerate(bar):
                points = recipe.points_at((epoch + step / steps) / recipe.epochs, x.shape[1])
                batch = _sample(x, rows, points, rng), targets[rows]
                for name, value in step_on(*batch).items():
                    sums[name] = sums.get(name, 0.0) + float(value)
                scores = {name: total / (step + 1) for name, total in sums.items()}
                if step == steps - 1 and len(held_out):
                    batch = _sample(x, held_out, points, rng), targets[held_out]
                    found = _evaluate(test_on, *batch, batch_size)
                    scores |= {f"val_{name}": value for name, value in found.items()}
                bar.set_postfix(scores, refresh=False)
        history.append(scores)
        if checkpoint:
            checkpoint.save(epoch + 1)
        if logs is not None and team.is_chief:
            _log(logs, scores, epoch)
    return history


def _steps(model: keras.Model, team: Team) -> list[Callable[..., dict[str, float]]]:
    """From a batch to its metrics, for training and for testing."""
    if team.strategy:
        from isorobust.defenses.steps import Step

        return [Step(model, training=training).on_batch for training in (True, False)]
    methods = model.train_on_batch, model.test_on_batch

    def on_batch(method: Any, *batch: np.ndarray) -> dict[str, float]:
        model.reset_metrics()
        return method(*batch, return_dict=True)

    return [functools.partial(on_batch, method) for method in methods]


def _evaluate(test_on: Any, x: np.ndarray, y: np.ndarray, batch_size: int) -> dict[str, float]:
    batches = np.split(np.arange(len(x)), range(batch_size, len(x), batch_size))
    found, sizes = [test_on(x[rows], y[rows]) for rows in batches], list(map(len, batches))
    return {name: float(np.average([f[name] for f in found], weights=sizes)) for name in found[0]}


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
    trainer.compile(
        optimizer, loss, metrics=["accuracy"], jit_compile=not Team.of(trainer).strategy
    )
    optimizer.build(trainer.trainable_variables)
    return trainer
