"""The report's pictures, as Matplotlib figures. Nothing here touches pyplot's global state."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.spatial import KDTree

from isorobust.attacks import Posterior
from isorobust.geometry.axes import AXES
from isorobust.pictures import BLUE, GREY, shapes_in_a_row


def accuracy_curve(summary: dict[str, Any]) -> Figure:
    """Accuracy under the worst rotation against the angle allowed, with its interval."""
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    clean, *curve = summary["curve"]
    axes.axhline(clean["rate"], color=GREY, linestyle="--", linewidth=1, label="not turned")
    _draw_curve(axes, curve, BLUE, "worst rotation found", "95% interval")
    for point in _labelled_points(summary):
        angle, value = np.degrees(point["max_angle"]), point["rate"]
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


def _draw_curve(axes: Axes, curve: list[Any], colour: str, line: str = "", band: str = "") -> None:
    angles = np.degrees([point["max_angle"] for point in curve])
    low, rates, high = (np.array([p[key] for p in curve]) for key in ("low", "rate", "high"))
    axes.plot(angles, rates, "o-", color=colour, clip_on=False, label=line)
    axes.fill_between(angles, low, high, color=colour, alpha=0.15, linewidth=0, label=band)


def _labelled_points(summary: dict[str, Any]) -> list[Any]:
    """The curve's points, less any whose label would run into that of the audit's own range."""
    own = max(summary["max_angle"])
    return [p for p in summary["curve"][1:] if not 0 < abs(np.log2(p["max_angle"] / own)) < 0.6]


def _label_curve(axes: Axes, summary: dict[str, Any]) -> None:
    angles = np.degrees([point["max_angle"] for point in _labelled_points(summary)])
    axes.set_xscale("log")
    axes.set_xticks(angles, [f"±{angle:.4g}°" for angle in angles])
    axes.minorticks_off()
    axes.set(ylim=(0, 1.02), xlabel="angle allowed")
    axes.set_ylabel("accuracy" if summary["labelled"] else "predictions unchanged")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)


def budget_curves(summary: dict[str, Any]) -> Figure:
    """Accuracy against the size of the change allowed, in a panel for each measure of size."""
    attacks = {name: found for name, found in summary["surface"].items() if found["curve"]}
    measures = list(dict.fromkeys(found["measure"] for found in attacks.values()))
    figure = Figure(figsize=(9.6, 3), layout="constrained")
    panels = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
    for index, (name, found) in enumerate(attacks.items()):
        axes = panels[measures.index(found["measure"])]
        budgets, rates = ([point[key] for point in found["curve"]] for key in ("budget", "rate"))
        axes.step(budgets, rates, where="post", color=f"C{index}", label=name, clip_on=False)
    for axes, measure in zip(panels, measures, strict=True):
        axes.set(xlabel=f"budget: {measure}", ylim=(0, 1.02), xlim=0)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("accuracy" if summary["labelled"] else "predictions unchanged")
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    return figure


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


def before_and_after(
    clean: np.ndarray, adversarial: np.ndarray, up_axis: str = "z", faces: Any = None
) -> Figure:
    """Two shapes side by side, from one viewpoint and at one scale."""
    colours = "#4a8fd0", "#f08a3c"
    return shapes_in_a_row([clean, adversarial], faces, colours=colours, up_axis=up_axis, inches=2)


def coloured_change(
    clean: np.ndarray, adversarial: np.ndarray, up_axis: str, faces: Any, dropped: bool
) -> Figure:
    """`before_and_after`, with points coloured by how far they went, or lie from the other's."""
    clean, adversarial = clean[:, :3], adversarial[:, :3]
    if dropped:
        values, legend = [KDTree(adversarial).query(clean)[0], None], "gap left"
    elif len(clean) != len(adversarial):
        values, legend = [None, KDTree(clean).query(adversarial)[0]], "distance"
    else:
        values, legend = [None, np.linalg.norm(adversarial - clean, axis=1)], "displacement"
    options: dict[str, Any] = {"values": values, "legend": legend, "up_axis": up_axis}
    return shapes_in_a_row([clean, adversarial], faces, inches=1.7, **options)
