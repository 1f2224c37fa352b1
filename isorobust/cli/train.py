"""Train a classifier and save it as a .keras file."""

import dataclasses
import functools
import itertools
import math
from pathlib import Path
from typing import Any

from absl import flags

from isorobust.cli import common

ARCHITECTURES = ["pointnet", "pointnet2", "pointnet2_msg", "dgcnn", "rscnn", "momentnet"]
ADVERSARIAL = ["adversarial", "adversarial_cheap"]
DEFENSES = ["rotation", *ADVERSARIAL, "invariant", "smoothing"]
DEFENSE_FLAGS = {
    "p": ["rotation"],
    "max_angle": ["rotation", *ADVERSARIAL],
    "ratio": ADVERSARIAL,
    "reflections": ["invariant"],
    "sigma": ["smoothing"],
}
# After the corners of the range, a short climb is enough to train on.
TRAINING_ATTACK: dict[str, Any] = {"max_samples": 16, "max_iter": 3}


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    common.define_data_flags(values, split="train", required=True)
    flags.DEFINE_enum(
        "model", "pointnet", ARCHITECTURES, "The architecture.", case_sensitive=False, **own
    )
    flags.DEFINE_string("out", "model.keras", "The file to write. It must not exist.", **own)
    flags.DEFINE_string("logs", None, "For TensorBoard. By default, OUT ending in .logs.", **own)
    flags.DEFINE_integer("epochs", None, "By default, as for the shipped weights.", 1, **own)
    flags.DEFINE_float("learning_rate", None, "The peak rate of AdamW.", **own)
    flags.DEFINE_enum(
        "augmentation",
        "mild",
        ["mild", "paper"],
        "mild: scale 1.25, shift 0.1, no turns. paper: 1.5, 0.2 and turns, as Zhao et al. (2020).",
        **own,
    )
    flags.DEFINE_float("max_scale", None, "Scale each axis by up to this factor.", 1, **own)
    flags.DEFINE_float("max_shift", None, "Shift by up to this share of the radius.", 0, **own)
    flags.DEFINE_bool("turn", None, "Augment with turns about the upright axis.", **own)
    flags.DEFINE_enum("defense", None, DEFENSES, "How to harden it.", case_sensitive=False, **own)
    flags.DEFINE(
        common.AngleParser(),
        "max_angle",
        None,
        "The range of --defense rotation (by default pi) or adversarial (pi/16).",
        **own,
    )
    flags.DEFINE_float("p", 1.0, "The chance of a turn, for --defense rotation.", 0, 1, **own)
    flags.DEFINE_float("ratio", 0.5, "The share attacked, for --defense adversarial.", 0, 1, **own)
    flags.DEFINE_float("sigma", 0.2, "In radians, for --defense smoothing.", 0, **own)
    flags.DEFINE_bool("reflections", False, "For --defense invariant: mirrors too.", **own)
    flags.DEFINE_float("validation_split", 0.03, "The share held out.", 0, 0.9, **own)
    flags.register_validator(
        "out", lambda out: out.endswith(".keras"), "--out must end in .keras", **own
    )


def run(values: flags.FlagValues) -> None:
    team = common.team(values)
    import keras

    from isorobust import models, training

    with team.scope():
        defense = _defense(values)
    out = Path(values.out)
    if out.exists():
        raise FileExistsError(f"{out} exists. Choose another --out, or delete it.")
    data = common.load_data(values, points=None, columns=3)
    if data.labels is None:
        raise ValueError("Training needs labels, and this data has none.")
    recipe = _recipe(values, data.up_axis)

    keras.utils.set_random_seed(values.seed)
    num_classes = len(data.class_names) if data.class_names else int(data.labels.max()) + 1
    with team.scope():
        conventions = data.class_names, data.up_axis, data.mirrored
        model = models.ARCHITECTURES[values.model](num_classes, *conventions)
        if values.defense == "invariant":
            model = models.RotationInvariant(model, values.reflections)
    checkpoints, logs = out.with_suffix(".checkpoints"), values.logs or out.with_suffix(".logs")
    if team.is_chief:
        print(*data.notes, f"Training on {len(data):,} clouds of {num_classes} classes.", sep="\n")
    options = {"checkpoints": checkpoints, "logs": logs, "verbose": values.verbose}
    try:
        training.train(model, data.clouds, data.labels, recipe, **options, **defense)
    except training.DivergenceError:
        # Resuming would diverge again, and the folder would refuse a lower --learning_rate.
        if team.is_chief:
            training.discard_checkpoints(checkpoints)
        raise
    if not team.is_chief:
        return
    saved = _save_without_replacing(model, out, checkpoints)
    training.discard_checkpoints(checkpoints)
    if saved != out:
        print(f"{out} has appeared since training began, and is left as it is.")
    print(f"Saved {saved}. For its curves, run: tensorboard --logdir {logs}")


def _save_without_replacing(model: Any, out: Path, staging_folder: Path) -> Path:
    """Saves the model as `out` or, if that is taken, under the first free name like it."""
    from isorobust import storage

    staged = staging_folder / out.name
    with storage.atomic(staged) as scratch:
        model.save(scratch)
    path, numbers = out, itertools.count(2)
    while True:
        try:
            path.touch(exist_ok=False)  # Checks and claims the name in one step.
        except FileExistsError:
            path = out.with_stem(f"{out.stem}-{next(numbers)}")
        else:
            return staged.replace(path)


def _defense(values: flags.FlagValues) -> dict[str, Any]:
    """The arguments of `train` for --defense."""
    from isorobust.data.augmentation import RandomRotation, RotationNoise

    for name, users in DEFENSE_FLAGS.items():
        if values[name].present and values.defense not in users:
            raise ValueError(f"--{name} needs --defense {' or '.join(users)}.")
    if values.defense == "rotation":
        return {"layers": [RandomRotation(values.p, values.max_angle or math.pi, seed=values.seed)]}
    if values.defense == "smoothing":
        return {"layers": [RotationNoise(values.sigma, seed=values.seed)]}
    if values.defense in ADVERSARIAL:
        from isorobust.attacks import WorstCaseRotation

        attack = functools.partial(
            WorstCaseRotation, max_angle=values.max_angle or math.pi / 16, **TRAINING_ATTACK
        )
        cheap = values.defense == "adversarial_cheap"
        return {"attack": attack, "ratio": values.ratio, "cheap": cheap}
    return {}


def _recipe(values: flags.FlagValues, up_axis: str | None) -> Any:
    from isorobust.training import PAPER_AUGMENTATION, RECIPES

    as_paper = values.augmentation == "paper"
    turns = as_paper if values.turn is None else values.turn
    if turns and not up_axis:
        raise ValueError("Turns need the data's upright axis: give --up_axis.")
    names = ("epochs", "batch_size", "learning_rate", "max_scale", "max_shift", "validation_split")
    given = {k: v for k, v in common.named(values, *names, "seed").items() if v is not None}
    changes = (PAPER_AUGMENTATION if as_paper else {}) | given
    return dataclasses.replace(
        RECIPES[values.model], turn_axis=up_axis if turns else None, **changes
    )
