"""Train a classifier and save it as a .keras file."""

from pathlib import Path
from typing import Any

from absl import flags

from isorobust.cli import common


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    common.define_data_flags(values, split="train", required=True)
    flags.DEFINE_enum("model", "pointnet", ["pointnet"], "The architecture.", **own)
    flags.DEFINE_string("out", "model.keras", "The file to write. It must not exist.", **own)
    flags.DEFINE_integer("epochs", 32, "Passes over the data.", 1, **own)
    flags.DEFINE_float("learning_rate", 1e-3, "The peak rate of AdamW.", **own)
    flags.DEFINE_float("max_scale", 1.25, "Scale each axis by up to this factor.", 1, **own)
    flags.DEFINE_float("max_shift", 0.1, "Shift by up to this share of the radius.", 0, **own)
    flags.DEFINE_bool("turn", False, "Also augment with turns about the upright axis.", **own)
    flags.DEFINE_float("validation_split", 0.03, "The share held out.", 0, 0.9, **own)
    flags.register_validator(
        "out", lambda out: out.endswith(".keras"), "--out must end in .keras", **own
    )


def run(values: flags.FlagValues) -> None:
    import keras

    from isorobust import storage
    from isorobust.models import ARCHITECTURES
    from isorobust.training import Recipe, discard_checkpoints, train

    out = Path(values.out)
    if out.exists():
        raise FileExistsError(f"{out} exists. Choose another --out, or delete it.")
    data = common.load_data(values, points=None, columns=3)
    if data.labels is None:
        raise ValueError("Training needs labels, and this data has none.")
    if values.turn and not data.up_axis:
        raise ValueError("--turn needs the data's upright axis: give --up_axis.")
    names = ("epochs", "batch_size", "learning_rate", "max_scale", "max_shift", "validation_split")
    recipe = Recipe(
        turn_axis=data.up_axis if values.turn else None, **common.pick(values, *names, "seed")
    )

    keras.utils.set_random_seed(values.seed)
    num_classes = len(data.class_names) if data.class_names else int(data.labels.max()) + 1
    model = ARCHITECTURES[values.model](num_classes, data.class_names, data.up_axis)
    checkpoints = out.with_suffix(".checkpoints")
    print(*data.notes, f"Training on {len(data):,} clouds of {num_classes} classes.", sep="\n")
    train(model, data.clouds, data.labels, recipe, checkpoints=checkpoints, verbose=values.verbose)
    with storage.atomic(out) as scratch:
        model.save(scratch)
    discard_checkpoints(checkpoints)
    print(f"Saved {out}")
