"""Find out how little turning or bending breaks a classifier."""

from pathlib import Path
from typing import Any

from absl import flags

from isorobust.cli import common

DATA_FLAGS = ("split", "normalize", "up_axis", "mirrored", "classes")


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    common.define_data_flags(values, split="test", required=False)
    flags.DEFINE_multi_string(
        "model",
        "pointnet",
        "A .keras file, a SavedModel, module:name or a pretrained name. Repeat it to compare.",
        **own,
    )
    flags.DEFINE_enum(
        "outputs",
        None,
        ["logits", "probabilities", "labels"],
        "What the model returns, if the audit asks.",
        **own,
    )
    flags.DEFINE_string(
        "output_key", None, "The index or name of the class scores among several outputs.", **own
    )
    flags.DEFINE_string("out", "audit", "The folder for the results.", **own)
    flags.DEFINE_string(
        "class_names", None, "A text file with the model's classes in order, one a line.", **own
    )
    flags.DEFINE_enum(
        "model_up_axis", None, common.AXES, "The model's upright axis.", case_sensitive=False, **own
    )
    flags.DEFINE_bool(
        "model_mirrored", None, "The model was trained on a y-up release of ModelNet.", **own
    )
    flags.DEFINE(
        common.AngleParser(),
        "max_angle",
        "pi/16",
        "The range of the verdict and the attacks: 0.2, pi/16 or 10deg; 0,0,pi for z alone.",
        **own,
    )
    flags.DEFINE_list(
        "attacks",
        "TSI,CTRI,MinimalStretch",
        "Which to run beside WorstCaseRotation. There are also CarliniWagner, SpectralAttack, "
        "UniversalSpectralAttack, PGD, PointDrop and PointAdd.",
        **own,
    )
    flags.DEFINE_integer("max_samples", 10, "Draws per cloud, for TSI and CTRI.", 1, **own)
    flags.DEFINE_integer("max_iter", 50, "Steps per cloud, for CTRI.", 0, **own)
    flags.DEFINE_integer(
        "stretch_clouds", 500, "The sample for attacks with gradients; 0 means all.", 0, **own
    )
    flags.DEFINE_float("eps", None, "The budget of PGD. By default, the field's usual.", 0, **own)
    flags.DEFINE_enum("norm", "inf", ["inf", "2"], "The norm of PGD.", case_sensitive=False, **own)
    flags.DEFINE_integer("bandwidth", 40, "Eigenfunctions, for the spectral attacks.", 1, **own)
    flags.DEFINE_bool(
        "meshes", None, "Attack vertices, not samples. By default, if a model needs faces.", **own
    )
    flags.DEFINE_float(
        "certify", None, "Also certify the model, smoothed with this sigma in radians.", 0, **own
    )
    flags.DEFINE_integer("certify_clouds", 100, "The sample for that; 0 means all.", 0, **own)
    flags.DEFINE_integer("certify_samples", 500, "Passes for each cloud's bound.", 1, **own)
    flags.DEFINE_bool(
        "normals",
        None,
        "The model takes normals after xyz, which rotate too. By default, unit columns 3 to 5 do.",
        **own,
    )
    flags.DEFINE_enum(
        "export", None, ["ply", "obj", "off"], "Also write each success as such a file.", **own
    )


def run(values: flags.FlagValues) -> None:
    team = common.team(values)
    with team.scope():
        report = _audit(values)
    if team.is_chief:
        if values.export:
            report.export(Path(values.out, "adversarial"), values.export)
        print(f"{report}\n\nThe full report is {Path(values.out, 'report.html')}")


def _audit(values: flags.FlagValues) -> Any:
    from isorobust.data.arrays import read_class_names
    from isorobust.estimators import Estimator, load_model
    from isorobust.estimators.faces import faces_input
    from isorobust.evaluation import audit, compare
    from isorobust.evaluation.matching import built_in

    if len(set(values.model)) < len(values.model):
        raise ValueError("The same --model is given twice.")
    models = {source: load_model(source) for source in values.model}
    points, columns = map(_agreed, zip(*map(_input_sizes, models.values()), strict=True))
    meshes = values.meshes
    if meshes is None:
        meshes = any(mesh and mesh.required for mesh in map(faces_input, models.values()))
    if values.data:
        # Files hold nothing else that could fill a model's six columns.
        normals = columns == 6 if values.normals is None else values.normals
        data = common.load_data(values, None if meshes else points, columns, meshes, normals)
    elif unused := [name for name in DATA_FLAGS if values[name].present]:
        raise ValueError(f"--{unused[0]} describes your data, so it needs --data.")
    else:
        data = built_in(meshes, points=values.points or points or 1024, seed=values.seed)
    names = ("out", "max_angle", "attacks", "max_samples", "max_iter", "stretch_clouds", "normals")
    if (key := values.output_key) or values.outputs:
        stated = {
            "outputs": values.outputs,
            "output_key": int(key) if key and key.isdecimal() else key,
        }
        models = {source: Estimator(model, **stated) for source, model in models.items()}
    run, subject = (compare, models) if len(models) > 1 else (audit, models[values.model[0]])
    return run(
        subject,
        data,
        class_names=values.class_names and read_class_names(Path(values.class_names)),
        up_axis=values.model_up_axis,
        mirrored=values.model_mirrored,
        norm=2 if values.norm == "2" else "inf",
        **common.named(values, "eps", "bandwidth", "certify", "certify_clouds", "certify_samples"),
        **common.named(values, *names, "batch_size", "seed", "verbose"),
    )


def _agreed(sizes: tuple[int | None, ...]) -> int | None:
    if len(fixed := set(sizes) - {None}) > 1:
        raise ValueError("The models take clouds of different sizes, so audit them one by one.")
    return fixed.pop() if fixed else None


def _input_sizes(model: Any) -> tuple[int | None, int | None]:
    """The points and columns that a Keras model or a `tf.function` declares."""
    signature = getattr(model, "input_signature", None)
    shape = signature[0].shape if signature else getattr(model, "input_shape", None)
    if not shape or len(shape) != 3:
        return None, None
    return (shape[2], 3) if shape[1] == 3 != shape[2] else (shape[1], shape[2])
