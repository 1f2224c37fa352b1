"""Shapes drawn on Matplotlib axes. Nothing here touches pyplot's global state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, colors
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from isorobust.storage import PathLike, atomic

BLUE, RED, GREY = "#2563a8", "#c2410c", "#6b7280"
MAX_DRAWN_POINTS = 2048
# It looks from the front right, a little from above, at a shape that is z up.
CAMERA = np.array([(0.87, 0.5, 0), (-0.17, 0.3, 0.94), (0.47, -0.81, 0.34)])
LIGHT = np.array([-0.35, 0.5, 0.79])


def shapes_in_a_row(
    shapes: Sequence[np.ndarray],
    faces: Any = None,
    titles: Sequence[str] = (),
    *,
    values: Sequence[np.ndarray | None] = (),
    legend: str = "",
    colours: Sequence[str] = (),
    up_axis: str = "z",
    inches: float = 2.4,
) -> Figure:
    """Meshes or clouds side by side, from one viewpoint and at one scale.

    Args:
        shapes: Vertices `(N, 3)`. Flat ones with z = 0, or `(N, 2)`, are seen from above.
        faces: Shared triangles, a list with an entry for each shape, or None for clouds.
        titles: One for each shape.
        values: For each shape None, or a number for each vertex to colour it by, from 0 up.
        legend: What the values are. It labels a colour bar.
        colours: For each shape that has no values.
        up_axis: `"x"`, `"y"` or `"z"`.
        inches: The width of each shape.
    """
    views = [_view(np.asarray(shape, float)[:, :3], up_axis) for shape in shapes]
    reach = 1.04 * np.max([np.abs(view[:, :2]).max(axis=0) for view in views], axis=0)
    reach = np.maximum(reach, reach.max() / 2 or 1)
    height = inches * (1 if legend else min(reach[1] / reach[0], 1)) + 0.35 * bool(titles)
    figure = Figure((inches * len(shapes) + 0.8 * bool(legend), height), layout="constrained")
    top = max((float(np.max(each)) for each in values if each is not None), default=1)
    scale = ScalarMappable(colors.Normalize(0, top or 1), colormaps["YlOrRd"])
    for index, axes in enumerate(figure.subplots(1, len(shapes), squeeze=False)[0]):
        own = values[index] if len(values) else None
        plain = colors.to_rgb(colours[index] if colours else "#7aa7d9")
        paint = plain if own is None else scale.to_rgba(own)[:, :3]
        triangles = faces[index] if isinstance(faces, list) else faces
        sizes = np.full(len(views[index]), 4.0) + (0 if own is None else 8 * own / (top or 1))
        _draw(axes, views[index], triangles, np.broadcast_to(paint, views[index].shape), sizes)
        axes.set(xlim=(-reach[0], reach[0]), ylim=(-reach[1], reach[1]), aspect="equal")
        axes.set_axis_off()
        if titles:
            axes.set_title(titles[index], size=10, parse_math=False)
    if legend:
        figure.colorbar(scale, ax=figure.axes, label=legend, shrink=0.8)
    return figure


def spectrum_plot(spectra: dict[str, np.ndarray]) -> Figure:
    """Eigenvalues against their index, by name."""
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for values, style in zip(spectra.values(), "o+xs^v" * len(spectra), strict=False):
        axes.plot(np.arange(1, len(values) + 1), values, style + "-", ms=5, lw=0.8, mfc="none")
    axes.set(xlabel="index", ylabel="eigenvalue", xlim=0, ylim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(axes.lines, [name.replace("$", r"\$") for name in spectra], frameon=False)
    return figure


def change_plot(change: np.ndarray) -> Figure:
    """The relative change of each eigenvalue."""
    figure = Figure((6.4, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.bar(np.arange(1, len(change) + 1), change, color=np.where(change < 0, RED, BLUE))
    axes.set(xlabel="index of the eigenvalue", ylabel="ρ")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def save(figure: Figure, path: PathLike) -> None:
    """Atomically, in the format that the ending names."""
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=130, format=scratch.suffix[1:].lower() or "png")


def _view(vertices: np.ndarray, up_axis: str) -> np.ndarray:
    """Right, up and nearness, about the middle of the picture."""
    if vertices[:, 2:].any():
        view = vertices @ np.roll(CAMERA, "xyz".index(up_axis) - 2, axis=1).T
    else:
        view = np.pad(vertices[:, :2], ((0, 0), (0, 1)))
    return view - (view.min(axis=0) + view.max(axis=0)) / 2


def _draw(
    axes: Axes, view: np.ndarray, faces: np.ndarray | None, paint: np.ndarray, sizes: np.ndarray
) -> None:
    """Far things first."""
    if faces is None:
        rows = np.arange(0, len(view), -(-len(view) // MAX_DRAWN_POINTS))
        rows = rows[view[rows, 2].argsort()]
        shade = np.linspace(1, 0.65, len(rows))[:, None]
        axes.scatter(
            view[rows, 0], view[rows, 1], s=sizes[rows], c=paint[rows] * shade, linewidths=0
        )
        return
    faces = np.asarray(faces)[view[faces, 2].sum(axis=1).argsort()]
    normals = np.cross(view[faces[:, 1]] - view[faces[:, 0]], view[faces[:, 2]] - view[faces[:, 0]])
    lit = np.abs(normals @ LIGHT) / np.maximum(np.linalg.norm(normals, axis=1), 1e-300)
    shaded = np.clip(paint[faces].mean(axis=1) * (0.4 + 0.65 * lit[:, None]), 0, 1)
    lines = shaded if view[:, 2].any() else "white"
    corners: Any = view[faces, :2]
    axes.add_collection(PolyCollection(corners, fc=shaded, ec=lines, lw=0.25))
