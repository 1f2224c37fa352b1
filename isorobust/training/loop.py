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
from isorobust.checkpoints import Checkpoint, config_digest
from isorobust.data.labels import class_indices
from isorobust.devices import naming_batch_size
from isorobust.distribution import Team
from isorobust.divergence import require_finite, require_finite_weights
from isorobust.geometry.normals import has_normals
from isorobust.geometry.padding import padding_of_shape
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
    normals: bool | None = None,
    checkpoints: storage.PathLike | None = None,
    logs: storage.PathLike | None = None,
    verbose: bool = True,
) -> list[dict[str, float]]:
    """Fits `model`, which returns logits, in place, on all replicas of its strategy, if any.

    Args:
        model: Takes any number of points, or as many as `x` has.
        x: Clouds `(B, N, D)`, with xyz first. Rows of zeros that pad them stay zero.
        y: Class indices `(B,)`.
        recipe: How to train.
        layers: Further augmentation after the recipe's, such as `RandomRotation`.
        attack: For adversarial training, makes an attack on the model that it is given.
        ratio: The share of each batch that the attack replaces.
        cheap: Whether to attack one batch in twelve, and reuse its matrices for the others.
        normals: Whether the recipe's augmentation moves columns 3 to 5 as normals. By default it
            does if they have unit length.
        checkpoints: A folder that holds the last finished epoch. The same call resumes from it.
        logs: A folder for TensorBoard, which gets what is returned after each epoch.
        verbose: Whether to show progress.

    Returns:
        The loss and accuracy of each epoch that this call ran.

    Raises:
        ValueError: Training diverges, a cloud is not finite, a label is out of range, the workers
            differ in their data or recipe, or the checkpoint is of another architecture.
        FileExistsError: `checkpoints` belongs to a run with other data or settings.

    >>> layers = [keras.Input((None, 3)), keras.layers.GlobalMaxPooling1D(), keras.layers.Dense(2)]
    >>> x, y = np.random.default_rng(0).random((4, 10, 3)), np.array([0, 1, 0, 1])
    >>> len(train(keras.Sequential(layers), x, y, Recipe(epochs=2), verbose=False))
    2
    """
    recipe = recipe or Recipe()
    order = np.random.default_rng(recipe.seed).permutation(len(x))
    held_out, fitted = np.split(order, [int(recipe.validation_split * len(x))])
    if len(fitted) < 2:
        raise ValueError(f"Training needs at least two clouds, and has {len(fitted)}.")
    batch_size = min(recipe.batch_size, len(fitted))
    steps = len(fitted) // batch_size
    y, targets = np.asarray(y), _checked_targets(x, y, model.output_shape[-1])
    if model.input_shape[1] is not None:
        recipe = dataclasses.replace(recipe, point_schedule=())
    team, normals = Team.of(model), has_normals(x, normals)
    settings = dataclasses.asdict(recipe) | {"model": [type(model).__name__, model.count_params()]}
    if checkpoints is not None or team.workers > 1:  # Nothing else is worth reading all data for.
        settings["data"] = storage.fingerprint([*x, y])
    team.require_same(**settings)

    with team.scope():
        augmenters = [*recipe.augmentation(_typical_radius(x), normals), *layers]
        trainer = _compile([model] if attack else [*augmenters, model], recipe, steps)
    step_on, test_on = _steps(trainer, team)
    digests = {"architecture": config_digest(model), "augmentation": config_digest(augmenters)}
    defense, learnt = None, {}
    if attack is not None:
        from isorobust.defenses import AdversarialTrainer, resuming  # Only these need TensorFlow.

        made = attack(model)
        options: dict[str, Any] = {"cheap": cheap, "augmentation": augmenters, "seed": recipe.seed}
        adversarial = AdversarialTrainer(trainer, made, ratio, **options)
        step_on = adversarial.train_on_batch
        defense = [repr(resuming.as_applied_to(made, x)), ratio, cheap]
        digests["attacked model"] = resuming.victims_digest([made], model)
        learnt = {"pool": adversarial.pool} | resuming.posteriors([made])

    checkpoint = None
    if checkpoints is not None:
        settings["defense"] = [defense, *map(_recorded_config, layers)]
        outside = augmenters if attack else ()
        checkpoint = Checkpoint(checkpoints, settings, digests, trainer, outside, learnt)

    history, quiet = [], not (verbose and team.is_chief)
    if (first := checkpoint.restore() if checkpoint else 0) and not quiet:
        print(f"Resuming after epoch {first}, from {checkpoints}.")
    for epoch in range(first, recipe.epochs):
        rng, when = np.random.default_rng([recipe.seed, epoch]), f"in epoch {epoch + 1}"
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
                require_finite(sums["loss"], "the loss", when)
                scores = {name: total / (step + 1) for name, total in sums.items()}
                if step == steps - 1 and len(held_out):
                    batch = _sample(x, held_out, points, rng), targets[held_out]
                    found = _evaluate(test_on, *batch, batch_size)
                    require_finite(found["loss"], "the validation loss", when)
                    scores |= {f"val_{name}": value for name, value in found.items()}
                bar.set_postfix(scores, refresh=False)
        require_finite_weights(model, when)
        if epoch == recipe.epochs - 1 and not len(held_out):  # No loss has seen the last weights.
            require_finite(model(batch[0][:2], training=False), "the model's output", when)
        history.append(scores)
        if checkpoint:
            checkpoint.save(epoch + 1)
        if logs is not None and team.is_chief:
            _log(logs, scores, epoch)
    return history


def _checked_targets(x: np.ndarray, y: Any, num_classes: int) -> np.ndarray:
    """One-hot labels. Bad data is refused now, since it would spoil the weights later."""
    for index, cloud in enumerate(x):
        if not np.isfinite(cloud).all():
            raise ValueError(f"Cloud {index} holds NaN or infinite values.")
    labels = class_indices(np.asarray(y), len(x), num_classes)
    return keras.utils.to_categorical(labels, num_classes).astype(np.float32)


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
    batch = np.zeros((len(rows), points, x.shape[2]), np.float32)
    for sample, row in zip(batch, rows, strict=True):
        cloud, padding = _without_padding(x[row])
        # The padding keeps its share of the rows, and comes last.
        count = math.ceil(points * len(cloud) / x.shape[1])
        sample[:count] = rng.choice(cloud, count, replace=False)
        sample[count:] = padding[: points - count]
    return batch


def _without_padding(cloud: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A cloud's points, and the rows that pad it."""
    is_padding = padding_of_shape(cloud)[:, 0]
    return (cloud[~is_padding], cloud[is_padding]) if is_padding.any() else (cloud, cloud[:0])


def _log(folder: storage.PathLike, scores: dict[str, float], epoch: int) -> None:
    from tensorboard.summary import Writer

    with contextlib.closing(Writer(str(folder))) as writer:
        for name, value in scores.items():
            writer.add_scalar(name, value, epoch + 1)


def _typical_radius(x: np.ndarray) -> float:
    clouds = (_without_padding(cloud[:, :3])[0] for cloud in x[:: math.ceil(len(x) / 256)])
    return float(np.median([np.linalg.norm(c - c.mean(axis=0), axis=1).max() for c in clouds]))


def _recorded_config(layer: keras.Layer) -> dict[str, Any]:
    """Without `normals`, which older records lack. The checkpoint's digests cover that."""
    config = layer.get_config()
    return {key: value for key, value in config.items() if key not in ("name", "normals")}


def _compile(layers: list[keras.Layer], recipe: Recipe, steps: int) -> keras.Model:
    """A new model around the caller's, so that its own `compile` settings survive."""
    trainer = keras.Sequential([keras.Input(layers[-1].input_shape[1:]), *layers])
    trainer.dtype_policy = "float32"  # Under mixed precision it would round the coordinates.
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
    # Under mixed precision, `compile` has wrapped the optimizer in one that scales the loss.
    trainer.optimizer.build(trainer.trainable_variables)
    return trainer
