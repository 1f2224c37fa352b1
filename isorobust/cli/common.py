"""Flags that the commands share."""

import dataclasses
import importlib
import math
import os
import re
from pathlib import Path
from typing import Any

from absl import flags

AXES = ["x", "y", "z"]


def define_data_flags(values: flags.FlagValues, split: str, required: bool) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_multi_string(
        "data",
        None,
        "A TFDS name, a folder with a subfolder per class, HDF5 shards, an .npz, or single files.",
        required=required,
        **own,
    )
    flags.DEFINE_string("split", split, "Which part of split data to use, or 'all'.", **own)
    flags.DEFINE_integer(
        "points", None, "Points per cloud. By default, the data's own, or 1024.", 1, **own
    )
    flags.DEFINE_bool(
        "normalize",
        None,
        "Centre each cloud and scale it to the unit sphere. By default, only loose files are.",
        **own,
    )
    flags.DEFINE_enum(
        "up_axis", None, AXES, "The data's upright axis.", case_sensitive=False, **own
    )
    flags.DEFINE_bool(
        "mirrored",
        None,
        "The data is mirrored, as ModelNet's y-up releases are. By default, only they are.",
        **own,
    )
    flags.DEFINE_list("classes", None, "The names of the only classes to use.", **own)
    flags.DEFINE_integer("batch_size", 32, "Clouds at a time.", 1, **own)
    flags.DEFINE_integer("seed", 0, "One seed gives one result.", 0, **own)
    flags.DEFINE_bool("distribute", False, "Use all GPUs here, or all workers of TF_CONFIG.", **own)
    flags.DEFINE_bool("verbose", True, "Show progress.", **own)


def load_data(
    values: flags.FlagValues,
    points: int | None,
    columns: int | None,
    meshes: bool = False,
    normals: bool = False,
) -> Any:
    """The `Dataset` that the flags describe, for a model with these input sizes, if it has any."""
    from isorobust.data import load_dataset

    names = ("split", "normalize", "up_axis", "classes", "seed", "verbose")
    points, options = values.points or points, named(values, *names)
    data = load_dataset(values.data, points=points, meshes=meshes, normals=normals, **options)
    if values.mirrored and not data.up_axis:
        raise ValueError("--mirrored needs the data's upright axis: give --up_axis.")
    if values.mirrored is not None:
        data = dataclasses.replace(data, mirrored=values.mirrored)
    if not meshes and columns == 3 < data.clouds.shape[2]:
        note = "The model takes xyz alone, so further columns were left out."
        return dataclasses.replace(data, clouds=data.clouds[..., :3], notes=(*data.notes, note))
    return data


def team(values: flags.FlagValues) -> Any:
    """Call it first: workers must meet before TensorFlow computes anything."""
    from isorobust.distribution import Team, strategy_from_environment

    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3":
        _load_keras_quietly()
    return Team(strategy_from_environment() if values.distribute else None)


def _load_keras_quietly() -> None:
    """On some processors TensorFlow prints notes as it loads, whatever the log level."""
    standard_error = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        importlib.import_module("keras")
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)


def named(values: flags.FlagValues, *names: str) -> dict[str, Any]:
    return {name: values[name].value for name in names}


class AngleParser(flags.ArgumentParser):
    """One angle or three, each as radians (`0.2`), a part of π (`pi/16`) or degrees (`10deg`)."""

    def parse(self, argument: str) -> tuple[float, ...]:
        angles = tuple(map(self._one, argument.lower().replace(" ", "").split(",")))
        if len(angles) not in (1, 3):
            raise ValueError("give one angle, or one for each of x, y and z")
        return angles * (3 // len(angles))

    @staticmethod
    def _one(text: str) -> float:
        found = re.fullmatch(r"(\d*\.?\d*)\*?(pi|π|deg|°)?(?:/([1-9]\d*))?", text)
        if not found or not (found[1] or found[2] in ("pi", "π")):
            raise ValueError("write an angle as 0.2, pi/16 or 10deg")
        unit = {None: 1, "pi": math.pi, "π": math.pi}.get(found[2], math.pi / 180)
        angle = float(found[1] or 1) * unit / int(found[3] or 1)
        if angle > math.pi + 1e-4:
            raise ValueError("an angle is at most pi radians; for degrees, write 10deg")
        return min(angle, math.pi)
