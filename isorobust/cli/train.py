"""Train a classifier and save it as a .keras file."""

import dataclasses
from pathlib import Path
from typing import Any

from absl import flags

from isorobust.cli import common

ARCHITECTURES = ["pointnet", "pointnet2", "pointnet2_msg", "dgcnn", "rscnn"]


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
    flags.DEFINE_float("validation_split", 0.03, "The share held out.", 0, 0.9, **own)
    flags.register_validator(
        "out", lambda out: out.endswith(".keras"), "--out must end in .keras", **own
    )


def run(values: flags.FlagValues) -> None:
    import keras

    from isorobust import models, storage, training

    out = Path(values.out)
    if out.exists():
        raise FileExistsError(f"{out} exists. Choose another --out, or delete it.")
    data = common.load_data(values, points=None, columns=3)
    if data.labels is None:
        raise ValueError("Training needs labels, and this data has none.")
    recipe = _recipe(values, data.up_axis)

    keras.utils.set_random_seed(values.seed)
    num_classes = len(data.class_names) if data.class_names else int(data.labels.max()) + 1
    model = models.ARCHITECTURES[values.model](num_classes, data.class_names, data.up_axis)
    checkpoints, logs = out.with_suffix(".checkpoints"), values.logs or out.with_suffix(".logs")
    print(*data.notes, f"Training on {len(data):,} clouds of {num_classes} classes.", sep="\n")
    options = {"checkpoints": checkpoints, "logs": logs, "verbose": values.verbose}
    training.train(model, data.clouds, data.labels, recipe, **options)
    with storage.atomic(out) as scratch:
        model.save(scratch)
    training.discard_checkpoints(checkpoints)
    print(f"Saved {out}. For its curves, run: tensorboard --logdir {logs}")


def _recipe(values: flags.FlagValues, up_axis: str | None) -> Any:
    from isorobust.training import PAPER_AUGMENTATION, RECIPES

    as_paper = values.augmentation == "paper"
    turns = as_paper if values.turn is None else values.turn
    if turns and not up_axis:
        raise ValueError("Turns need the data's upright axis: give --up_axis.")
    names = ("epochs", "batch_size", "learning_rate", "max_scale", "max_shift", "validation_split")
    given = {k: v for k, v in common.pick(values, *names, "seed").items() if v is not None}
    changes = (PAPER_AUGMENTATION if as_paper else {}) | given
    return dataclasses.replace(
        RECIPES[values.model], turn_axis=up_axis if turns else None, **changes
    )
