"""Which clouds stand against every rotation, as the range grows."""

import dataclasses

import numpy as np

from isorobust.attacks.isometry import IsometryAttack
from isorobust.evaluation.campaign import Campaign, Outcomes

# The ranges of the paper's Table 6, and the full one.
LADDER = tuple(np.pi / 2**halvings for halvings in range(7))


def accuracy_curve(
    campaign: Campaign, attack: IsometryAttack, correct: np.ndarray, outcomes: dict[str, Outcomes]
) -> dict[float, np.ndarray]:
    """The rows that no rotation fools, by the range's largest angle.

    `outcomes` settles the attack's own range. The ranges nest, so from there a cloud moves up the
    ladder only while it stands, and down only while it falls.
    """
    angle = attack.limits.max()

    def survivors(rung: float, rows: np.ndarray) -> np.ndarray:
        scaled = dataclasses.replace(attack, max_angle=attack.limits / angle * rung)
        return rows[~_fooled_by_rotation(campaign.attack(f"curve-{rung:.6f}", scaled, rows))[rows]]

    fooled = np.any([_fooled_by_rotation(found) for found in outcomes.values()], axis=0)
    curve = {0.0: correct, angle: correct[~fooled[correct]]}
    rungs = sorted(rung for rung in LADDER if not np.isclose(rung, angle))
    standing = curve[angle]
    for rung in (rung for rung in rungs if rung > angle):
        curve[rung] = standing = survivors(rung, standing)
    standing = curve[angle]
    for rung in (rung for rung in reversed(rungs) if rung < angle):
        fallen = correct[~np.isin(correct, standing)]
        curve[rung] = standing = np.concatenate([standing, survivors(rung, fallen)])
    return dict(sorted(curve.items()))


def _fooled_by_rotation(found: Outcomes) -> np.ndarray:
    return (found["prediction"] != found["label"]) & (found["sigma"] == 0) & found["in_range"]
