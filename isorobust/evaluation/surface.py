"""The audit's attacks that move, drop or add points, and accuracy against their budget."""

import contextlib
from typing import Any

import numpy as np

from isorobust.attacks import (
    PGD,
    CarliniWagner,
    PointAdd,
    PointDrop,
    SpectralAttack,
    UniversalSpectralAttack,
)
from isorobust.attacks.displacement import SurfaceAttack
from isorobust.data.dataset import at_rows
from isorobust.estimators import Estimator
from isorobust.evaluation import metrics
from isorobust.evaluation.campaign import Campaign, Outcomes
from isorobust.evaluation.statistics import rate

# Their points are not the clean ones row by row, so they have no displacement and no faces.
RESAMPLING = ("PointDrop", "PointAdd")
UNIVERSAL_SHAPES = 15
CURVE_POINTS = 50


def attacks(victim: Estimator, eps: Any, norm: Any, bandwidth: int, **common: Any) -> list[Any]:
    return [
        CarliniWagner(victim, **common),
        SpectralAttack(victim, bandwidth=bandwidth, **common),
        UniversalSpectralAttack(victim, bandwidth=bandwidth, **common),
        PGD(victim, eps=eps, norm="inf" if norm == np.inf else norm, **common),
        PointDrop(victim, **common),
        PointAdd(victim, **common),
    ]


def measure(campaign: Campaign, attack: SurfaceAttack, rows: np.ndarray) -> tuple[Outcomes, Any]:
    """Attacks these correctly classified rows. Returns the outcomes, and the figures."""
    name, is_universal = type(attack).__name__, isinstance(attack, UniversalSpectralAttack)
    if is_universal and len(rows):
        labels = campaign.labels[rows]
        rows = rows[labels == np.bincount(labels).argmax()][:UNIVERSAL_SHAPES]
    found = campaign.attack(name, attack, rows)
    attacked, fooled = found["attacked"], np.flatnonzero(found["success"])
    pair = at_rows(campaign.moved.get(name), fooled) or [], at_rows(campaign.clouds, fooled)

    sizes: dict[str, Any] = dict.fromkeys(("l2", "linf", "curvature"), ())
    sizes |= {"distortion": found["distortion"][fooled]}
    sizes |= {"chamfer": metrics.chamfer(*pair), "hausdorff": metrics.hausdorff(*pair)}
    if name not in RESAMPLING and len(fooled):
        sizes |= {"l2": metrics.l2(*pair), "linf": metrics.linf(*pair)}
        with contextlib.suppress(ValueError):  # A cloud of few points has no curvature.
            sizes["curvature"] = metrics.curvature_distortion(
                *pair, at_rows(campaign.faces, fooled)
            )
    accuracy = float(np.mean(campaign.clean == campaign.labels))
    return found, {
        "measure": attack.measure,
        "success": rate(found["success"][attacked]),
        "passes_per_cloud": float(found["queries"][attacked].mean()) if attacked.any() else None,
        "median": {key: float(np.median(v)) if len(v) else None for key, v in sizes.items()},
        "curve": [] if is_universal else _curve(found, accuracy),
    }


def _curve(found: Outcomes, accuracy: float) -> list[dict[str, float]]:
    """The clean accuracy, times the share of the attacked shapes that need more than a budget."""
    success, sizes = (found[key][found["attacked"]] for key in ("success", "distortion"))
    if not len(sizes):
        return []
    steps = np.quantile(sizes, np.linspace(0, 1, CURVE_POINTS), method="nearest")
    return [
        {"budget": float(budget), "rate": accuracy * float(np.mean(~success | (sizes > budget)))}
        for budget in np.unique([0, *steps])
    ]
