"""The report's pictures, as Matplotlib figures. Nothing here touches pyplot's global state."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from isorobust.attacks import Posterior
from isorobust.geometry.sampling import AXES

BLUE, RED, GREY = "#2563a8", "#c2410c", "#6b7280"
MAX_DRAWN_POINTS = 2048


def accuracy_curve(summary: dict[str, Any]) -> Figure:
    """Accuracy under the worst rotation against the angle allowed, with its interval."""
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    clean, *curve = summary["curve"]
    axes.axhline(clean["rate"], color=GREY, linestyle="--", linewidth=1, label="not turned")
    for angle, value in _draw_curve(axes, curve, BLUE, "worst rotation found", "95% interval"):
        offset = (7, 6) if value < 0.5 else (-22, -17)
        axes.annotate(f"{value:.1%}", (angle, value), offset, textcoords="offset points", size=9)
    _label_curve(axes, summary)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def accuracy_curves(summaries: dict[str, dict[str, Any]]) -> Figure:
    """`accuracy_curve` for several models, by name."""
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    for index, summary in enumerate(summaries.values()):
        _draw_curve(axes, summary["curve"][1:], f"C{index}")
    _label_curve(axes, summary)
    names = [name.replace("$", r"\$") for name in summaries]  # Or they would be read as formulas.
    figure.legend(axes.lines, names, loc="outside upper center", ncols=4, frameon=False)
    return figure


def _draw_curve(
    axes: Axes, curve: list[Any], colour: str, line: str = "", band: str = ""
) -> list[tuple[float, float]]:
    angles = np.degrees([point["max_angle"] for point in curve])
    low, rates, high = (np.array([p[key] for p in curve]) for key in ("low", "rate", "high"))
    axes.plot(angles, rates, "o-", color=colour, clip_on=False, label=line)
    axes.fill_between(angles, low, high, color=colour, alpha=0.15, linewidth=0, label=band)
    return list(zip(angles, rates, strict=True))


def _label_curve(axes: Axes, summary: dict[str, Any]) -> None:
    angles = np.degrees([point["max_angle"] for point in summary["curve"][1:]])
    axes.set_xscale("log")
    axes.set_xticks(angles, [f"±{angle:.4g}°" for angle in angles])
    axes.minorticks_off()
    axes.set(ylim=(0, 1.02), xlabel="angle allowed")
    axes.set_ylabel("accuracy" if summary["labelled"] else "predictions unchanged")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)


def heat_maps(posterior: Posterior) -> Figure:
    """The chance of fooling the model over each pair of Euler angles: the paper's Figure 2."""
    if len(posterior.bounds) == 2:
        raise ValueError("These maps are of Euler angles. For reflections, use posterior.heat_map.")
    pairs = list(itertools.combinations(range(3), 2))
    maps = [posterior.heat_map(*pair) for pair in pairs]
    shared = {
        "vmin": min(map(np.min, maps)),
        "vmax": max(map(np.max, maps)),
        "cmap": "YlOrRd",
        "aspect": "auto",
    }
    figure = Figure(figsize=(9.6, 2.6), layout="constrained")
    for axes, pair, values in zip(figure.subplots(1, 3), pairs, maps, strict=True):
        bounds = np.degrees(posterior.bounds[list(pair)])
        # An axis that cannot turn still needs a width to be drawn.
        extent = np.where(bounds == 0, (-1, 1), bounds).ravel()
        image = axes.imshow(values.T, origin="lower", extent=tuple(extent), **shared)
        for axis, angle, (_, limit) in zip((axes.xaxis, axes.yaxis), pair, bounds, strict=True):
            ticks = np.unique([-limit, 0, limit]) + 0.0
            axis.set_ticks(ticks, [f"{tick:.4g}°" for tick in ticks])
            axis.set_label_text(f"about {AXES[angle]}")
    figure.colorbar(image, ax=figure.axes, format=PercentFormatter(1, 0), label="posterior mean")
    return figure


def before_and_after(clean: np.ndarray, adversarial: np.ndarray, up_axis: str = "z") -> Figure:
    """Two clouds side by side, from one viewpoint and at one scale."""
    figure = Figure(figsize=(4, 2))
    centroid = clean[:, :3].mean(axis=0, dtype=float)
    # The camera looks from the front right, a little from above.
    camera = np.array([(0.87, 0.5, 0), (-0.17, 0.3, 0.94), (0.47, -0.81, 0.34)])
    camera = np.roll(camera, AXES.index(up_axis) - 2, axis=1)
    step = -(-len(clean) // MAX_DRAWN_POINTS)
    views = [(cloud[::step, :3] - centroid) @ camera.T for cloud in (clean, adversarial)]
    reach = 1.04 * max(np.abs(view[:, :2]).max() for view in views) or 1
    for side, (view, colours) in enumerate(zip(views, ("Blues", "Oranges"), strict=True)):
        right, up, near = view[view[:, 2].argsort()].T
        axes = figure.add_axes((side / 2, 0, 0.5, 1), xlim=(-reach, reach), ylim=(-reach, reach))
        shade = {"cmap": colours, "vmin": near.min() - np.ptp(near) / 2, "vmax": near.max()}
        axes.scatter(right, up, s=4, c=near, linewidths=0, **shade)
        axes.set_axis_off()
    return figure
