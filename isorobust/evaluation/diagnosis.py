"""Tells a model that is fed wrongly from one that is fragile."""

import functools
from collections.abc import Callable

import numpy as np

from isorobust.data.dataset import at_rows
from isorobust.evaluation.campaign import Campaign
from isorobust.geometry.sampling import swap_axes, to_unit_sphere

# Accuracy is near chance below this share of the way from chance to 100%. A PointNet for
# ModelNet40 that is given the wrong upright axis scores several times chance, not chance itself.
NEAR_CHANCE = 0.25
TRIAL_CLOUDS = 64
REMEDIES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "y and z swapped (the upright axis)": functools.partial(swap_axes, first="y", second="z"),
    "x and z swapped (the upright axis)": functools.partial(swap_axes, first="x", second="z"),
    "each cloud centred and scaled to the unit sphere": to_unit_sphere,
}


def diagnose(campaign: Campaign, order: np.ndarray) -> tuple[bool, list[str]]:
    """Whether clean accuracy is near chance and, if a usual fix cures that, a sentence on it."""
    victim, clean, labels = campaign.victim, campaign.clean, campaign.labels
    chance = 1 / (victim.behaviour.num_classes or max(1, clean.max(), labels.max()) + 1)
    enough = chance + NEAR_CHANCE * (1 - chance)
    if np.mean(clean == labels) >= enough:
        return False, []
    rows = order[:TRIAL_CLOUDS]
    clouds, faces = at_rows(campaign.clouds, rows), at_rows(campaign.faces, rows)
    accuracy, name = max(
        (np.mean(victim.predict(list(map(fix, clouds)), faces=faces) == labels[rows]), name)
        for name, fix in REMEDIES.items()
    )
    remedy = f"With {name}, the model gets {accuracy:.0%} of {len(rows)} trial clouds right."
    return True, [remedy] if accuracy >= enough else []
