"""Deform a shape, or "disc" or "sphere", until it has the given eigenvalues."""

from pathlib import Path
from typing import Any

from absl import flags

from isorobust.cli import common
from isorobust.cli.spectrum import spectrum_of

SHAPE_ENDINGS = (".off", ".obj", ".ply", ".stl", ".pcd", ".xyz", ".pts")
DEFAULT_COUNT = 30


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string(
        "target", None, "A list of eigenvalues, or a shape to take them from.", required=True, **own
    )
    flags.DEFINE_string("out", "result.ply", "A new .ply, .obj or .off. OUT.png shows it.", **own)
    flags.DEFINE_integer("k", None, "How many to match. By default, up to 30.", 1, **own)
    flags.DEFINE_float("tolerance", 0.005, "The largest relative error of any.", 0, **own)
    flags.DEFINE_integer("restarts", None, "By default 23 for a flat mesh, else 2.", 0, **own)
    flags.DEFINE_integer("bandwidth", None, "Move only in this many eigenfunctions.", 1, **own)
    flags.DEFINE_float("smoothness", 1.0, "Scales the penalty on roughness.", 0, **own)
    flags.DEFINE_float("volume", 1.0, "Scales the reward for volume.", 0, **own)
    flags.DEFINE_enum("solver", "lm", ["lm", "cg"], "The method.", case_sensitive=False, **own)
    flags.DEFINE_integer("seed", 0, "One seed gives one result.", 0, **own)
    flags.register_validator(
        "out",
        lambda out: out.lower().endswith((".ply", ".obj", ".off")),
        "--out must end in .ply, .obj or .off",
        **own,
    )


def run(values: flags.FlagValues, *files: str) -> None:
    if len(files) != 1:
        raise ValueError("Give one start: isorobust isospectralize FILE --target FILE.")
    if Path(values.out).exists():
        raise FileExistsError(f"{values.out} exists. Choose another --out, or delete it.")
    from isorobust import data, pictures, spectral
    from isorobust.geometry import meshes

    built_in = {"disc": lambda: meshes.disc(12), "sphere": lambda: meshes.sphere(3)}
    start = data.Shape(*built_in[files[0]]()) if files[0] in built_in else data.read_shape(files[0])
    count = values.k or DEFAULT_COUNT
    if Path(values.target).suffix.lower() in SHAPE_ENDINGS:
        target = spectrum_of(values.target, count)
    else:
        target = data.read_spectrum(values.target)[:count]
    if len(target) < (values.k or 1):
        raise ValueError(f"{values.target} holds only {len(target)} eigenvalues above 0.")

    names = ("tolerance", "restarts", "bandwidth", "smoothness", "volume", "solver", "seed")
    found = spectral.isospectralize(
        start.vertices, start.faces, target, **common.named(values, *names)
    )
    data.write_shape(values.out, found.vertices, start.faces)
    picture = pictures.shapes_in_a_row([found.vertices], start.faces, inches=5)
    pictures.save(picture, f"{values.out}.png")
    verdict = "Matched" if found.converged else "Missed the tolerance, and matched"
    print(f"{verdict} {len(target)} eigenvalues to within {found.error:.2%}.")
    print(f"Saved {values.out} and {values.out}.png")
