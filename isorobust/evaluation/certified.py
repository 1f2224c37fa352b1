"""Certified accuracy against the radius."""

from typing import Any

import numpy as np
from tqdm.auto import tqdm

from isorobust.defenses import RotationSmoothing
from isorobust.defenses.smoothing import ABSTAIN
from isorobust.evaluation.campaign import Campaign, Outcomes
from isorobust.evaluation.statistics import rate

# Radii are shown at these multiples of sigma, as far as the number of samples can reach.
MULTIPLES = np.arange(0, 4, 0.5)


def certified_accuracy(
    campaign: Campaign, smoothing: RotationSmoothing, rows: np.ndarray
) -> dict[str, Any]:
    """The `certified` entry of an audit's summary."""

    def run(rows: np.ndarray, progress: tqdm) -> Outcomes:
        found = []
        for row in rows:
            found.append(smoothing.certify(campaign.clouds[row][None]))
            progress.update()
        prediction, radius = map(np.concatenate, zip(*found, strict=True))
        return {"prediction": prediction, "radius": radius}

    name = f"certified-{smoothing.sigma}-{smoothing.samples}-{len(rows)}"
    parts = [part for _, part in campaign.parts(name, "Certifying", rows, run)]
    prediction, radius = (
        np.concatenate([p[key] for p in parts]) for key in ("prediction", "radius")
    )
    correct = prediction == campaign.labels[rows]
    reach = max(smoothing.radius(smoothing.samples, smoothing.samples), 0)
    return {
        "sigma": float(smoothing.sigma),
        "samples": int(smoothing.samples),
        "alpha": smoothing.alpha,
        "abstained": rate(prediction == ABSTAIN),
        "curve": [
            {"radius": float(angle), **rate(correct & (radius >= angle))}
            for angle in MULTIPLES * smoothing.sigma
            if angle <= reach
        ],
    }
