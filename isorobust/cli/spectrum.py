"""Print and plot the Laplacian eigenvalues of meshes or clouds."""

import sys
from pathlib import Path
from typing import Any

from absl import flags


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_integer("k", 30, "How many, without the zeros.", 1, **own)
    flags.DEFINE_string("plot", "spectrum.png", "The picture to write. Empty for none.", **own)


def run(values: flags.FlagValues, *files: str) -> None:
    if not files:
        raise ValueError("Give a shape's file: isorobust spectrum FILE.")
    from isorobust import pictures
    from isorobust.spectral.parallel import on_all_cores

    if values.plot and Path(values.plot).suffix.lower() not in (".png", ".pdf", ".svg", ".jpg"):
        raise ValueError("--plot must end in .png, .pdf, .svg or .jpg.")
    spectra = on_all_cores(lambda file: spectrum_of(file, values.k), files)
    # One column a file, so that `> target.txt` makes a target for isospectralize.
    for row in zip(*spectra, strict=True):
        print(*(f"{value:.9g}" for value in row), sep="\t")
    if values.plot:
        pictures.save(pictures.spectrum_plot(dict(zip(files, spectra, strict=True))), values.plot)
        print(f"The plot is {values.plot}", file=sys.stderr)


def spectrum_of(file: str, k: int) -> Any:
    from isorobust.data import read_shape
    from isorobust.spectral import eigenvalues

    shape = read_shape(file)
    try:
        return eigenvalues(shape.vertices, shape.faces, k)
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from error
