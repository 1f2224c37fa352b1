"""An audit's figures as plain data, and as a few lines of text."""

from typing import Any

import numpy as np

from isorobust.attacks import Posterior
from isorobust.evaluation.campaign import Outcomes
from isorobust.evaluation.diagnosis import Diagnosis
from isorobust.evaluation.statistics import rate, sigma_statistics

VERSION = 2
TOLERATED_LOSS = 0.02
# Up to here, the corners of the range are most of what adversarial training must learn.
NARROW_RANGE = np.pi / 8 + 1e-9
Summary = dict[str, Any]


def summarise(
    settings: dict[str, Any],
    outcomes: dict[str, Outcomes],
    surface: dict[str, Any],
    curve: dict[float, np.ndarray],
    posterior: Posterior | None,
    diagnosis: Diagnosis,
    notes: list[str],
) -> Summary:
    """The content of `results.json`. `curve` holds the unfooled clouds for each range."""
    labels = outcomes["WorstCaseRotation"]["label"]
    limits = settings["attacks"]["WorstCaseRotation"]["max_angle"]
    stands = {angle: np.isin(np.arange(len(labels)), rows) for angle, rows in curve.items()}
    clean, worst = stands[0.0], stands[max(limits)]
    classes = [
        {
            "label": int(label),
            "name": class_name(settings, label),
            "clean_accuracy": rate(clean[labels == label]),
            "worst_case_accuracy": rate(worst[labels == label]),
        }
        for label in np.unique(labels)
    ]
    summary = {
        "format": "audit",
        "version": VERSION,
        "verdict": None,
        "fed_wrongly": diagnosis.fault is not None,
        "near_chance": diagnosis.near_chance,
        "labelled": settings["labels"] is not None,
        "notes": [diagnosis.fix, *notes] if diagnosis.fix else notes,
        "max_angle": limits,
        "clean_accuracy": rate(clean),
        "worst_case_accuracy": rate(worst),
        "curve": [{"max_angle": float(angle), **rate(hits)} for angle, hits in stands.items()],
        "attacks": {name: _attack_figures(found) for name, found in outcomes.items()},
        "classes": sorted(classes, key=_weakness),
        "surface": surface,
        "certified": None,
        "posterior": posterior and {name: v.tolist() for name, v in vars(posterior).items()},
        "settings": settings,
    }
    if diagnosis.fault:
        return summary | {"verdict": diagnosis.fault, "finding": diagnosis.fault, "advice": None}
    finding, advice = _finding(summary), _advice(summary)
    if surface:
        name, fooled = max(
            ((k, v["success"]) for k, v in surface.items()), key=lambda p: p[1]["count"]
        )
        finding += f" {name} fools the model on {fooled['count']:,} of {fooled['total']:,} shapes."
    if diagnosis.caution:
        finding += f" {diagnosis.caution}"
    verdict = f"{finding} {advice}" if advice else finding
    return summary | {"verdict": verdict, "finding": finding, "advice": advice}


def class_name(settings: dict[str, Any], label: int) -> str:
    names = settings["class_names"] or ()
    return names[label] if label < len(names) else f"class {label}"


def _weakness(figures: dict[str, Any]) -> tuple[float, float]:
    return figures["worst_case_accuracy"]["rate"], -figures["clean_accuracy"]["rate"]


def _attack_figures(found: Outcomes) -> dict[str, Any]:
    attacked, success = found["attacked"], found["success"]
    return {
        "success": rate(success[attacked]),
        "in_range": rate(found["in_range"][success]),
        "passes": int(found["queries"].sum()),
        "passes_per_cloud": float(found["queries"][attacked].mean()) if attacked.any() else None,
        "sigma": sigma_statistics(found["sigma"][success]),
    }


def _finding(summary: Summary) -> str:
    clean, worst = summary["clean_accuracy"], summary["worst_case_accuracy"]
    turn = f"turn of at most {describe_range(summary['max_angle'])}"
    if worst["count"] == clean["count"]:
        return f"No {turn} was found that changes any of {clean['count']:,} correct predictions."
    if not summary["labelled"]:
        lost = clean["count"] - worst["count"]
        return f"A {turn} changes the prediction for {lost:,} of {clean['total']:,} clouds."
    return f"A {turn} lowers accuracy from {clean['rate']:.1%} to {worst['rate']:.1%}."


def _advice(summary: Summary) -> str | None:
    """The defence to try next, if anything was lost."""
    clean = summary["clean_accuracy"]["count"]

    def holds(figure: dict[str, Any]) -> bool:
        return figure["count"] >= (1 - TOLERATED_LOSS) * clean

    if not holds(summary["worst_case_accuracy"]) and max(summary["max_angle"]) <= NARROW_RANGE:
        return "Try adversarial training next: isorobust train --defense adversarial."
    if not holds(summary["curve"][-1]):
        return "For wide turns, try RotationInvariant next: isorobust train --defense invariant."
    if any(attack["sigma"]["max"] for attack in summary["attacks"].values()):
        return "Stretching still fools it: try AdversarialTrainer with MinimalStretch next."
    if any(attack["success"]["count"] for attack in summary["surface"].values()):
        return "Try AdversarialTrainer with PGD next."
    return None


def describe_range(limits: list[float]) -> str:
    """For example "11.25° about each axis", or "180° about z"."""
    if len(set(limits)) == 1:
        return f"{degrees(limits[0])} about each axis"
    pairs = zip(limits, "xyz", strict=True)
    return " and ".join(f"{degrees(limit)} about {axis}" for limit, axis in pairs if limit)


def degrees(angle: float) -> str:
    return f"{np.degrees(angle):.4g}°"


def percent(figure: dict[str, Any]) -> str:
    """A rate with its interval, as in "40.0% (31.2–49.3)"."""
    if figure["rate"] is None:
        return "–"
    return f"{figure['rate']:.1%} ({100 * figure['low']:.1f}–{100 * figure['high']:.1f})"


def number(value: float | None, style: str = ".3f") -> str:
    return "–" if value is None else format(value, style)


def as_text(summary: Summary) -> str:
    """The verdict and the main figures, for a terminal."""
    lines = [summary["verdict"], *summary["notes"]]
    if summary["near_chance"]:
        return "\n".join(lines)
    heading = "Accuracy" if summary["labelled"] else "Unchanged"
    lines += [
        "",
        f"{'Angle allowed':<18}"
        + "".join(f"{degrees(p['max_angle']):>8}" for p in summary["curve"]),
        f"{heading:<18}" + "".join(f"{p['rate']:>8.1%}" for p in summary["curve"]),
        "",
        f"{'Attack':<18}{'Fooled':>12}  {'Rate (95% interval)':<21}{'Passes':>7}{'Mean σ':>8}",
    ]
    for name, figures in summary["attacks"].items():
        success = figures["success"]
        fooled = f"{success['count']}/{success['total']}"
        lines.append(
            f"{name:<18}{fooled:>12}  {percent(success):<21}"
            f"{number(figures['passes_per_cloud'], '.1f'):>7}{number(figures['sigma']['mean']):>8}"
        )
    if summary["surface"]:
        lines += [
            "",
            f"{'Attack':<24}{'Fooled':>9}  {'Rate (95% interval)':<21}Median size of a success",
        ]
    for name, figures in summary["surface"].items():
        success, size = figures["success"], number(figures["median"]["distortion"], ".3g")
        fooled = f"{success['count']}/{success['total']}"
        lines.append(f"{name:<24}{fooled:>9}  {percent(success):<21}{size} ({figures['measure']})")
    if certified := summary["certified"]:
        lines += [
            "",
            f"{'Certified radius':<18}"
            + "".join(f"{degrees(p['radius']):>8}" for p in certified["curve"]),
            f"{heading:<18}" + "".join(f"{p['rate']:>8.1%}" for p in certified["curve"]),
        ]
    return "\n".join(lines)
