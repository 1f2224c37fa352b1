"""Tells a model that is fed wrongly from one that is fragile, or one that only seems robust."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from isorobust.data.dataset import at_rows
from isorobust.evaluation import fixes
from isorobust.evaluation.fixes import Fix
from isorobust.evaluation.matching import Match

# Accuracy is near chance below this share of the way from chance to 100%. A PointNet for
# ModelNet40 that is given the wrong upright axis scores several times chance, not chance itself.
NEAR_CHANCE = 0.25
TRIAL_CLOUDS = 256
# A fix counts if it gains this share of the clouds and this many, and puts this many right for
# each that it puts wrong. Any change of the input puts a few borderline clouds right by luck.
LEAST_GAIN, LEAST_CLOUDS, CURED_PER_BROKEN = 0.1, 2, 3
# Without labels, predictions have collapsed when one class has this share of at least so many
# clouds. A fix has spread them again when no class has more than the second share.
COLLAPSED, LEAST_COLLAPSED_CLOUDS, SPREAD = 0.9, 4, 0.75

Predict = Callable[[Fix, np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """Whether the model works on the data.

    Attributes:
        fault: If it does not, a sentence on that, which takes the place of the verdict.
        fix: A sentence on the fix that works, or else on those that were tried.
        near_chance: Whether the model's predictions say next to nothing about the clouds' labels.
        caution: A doubt that the audit could not settle, to follow the verdict.
    """

    fault: str | None = None
    fix: str | None = None
    near_chance: bool = False
    caution: str | None = None


def diagnose(
    match: Match, clean: np.ndarray, order: np.ndarray, batch_size: int, ever_fooled: bool
) -> Diagnosis:
    """Tries the usual fixes on the first clouds of `order`.

    Args:
        match: The model and the data.
        clean: The model's class for every cloud.
        order: All rows, shuffled.
        batch_size: Clouds at a time.
        ever_fooled: Whether some rotation has changed a prediction.
    """

    def predict(fix: Fix, rows: np.ndarray) -> np.ndarray:
        try:
            clouds = [fix.apply(row) for row in rows]
            return match.model.predict(clouds, batch_size, at_rows(match.data.faces, rows))
        except ValueError:  # In other units the model may give NaN, and then that is no fix.
            return np.full(len(rows), -1)

    rows = order[:TRIAL_CLOUDS]
    if match.data.labels is None:
        return _without_labels(match, predict, clean, rows, ever_fooled)
    return _with_labels(match, predict, clean, match.data.labels, rows)


def _with_labels(
    match: Match, predict: Predict, clean: np.ndarray, labels: np.ndarray, rows: np.ndarray
) -> Diagnosis:
    accuracy = np.mean(clean == labels)
    chance = 1 / (match.model.behaviour.num_classes or max(1, clean.max(), labels.max()) + 1)
    near_chance = bool(accuracy < chance + NEAR_CHANCE * (1 - chance))
    cures = [*_cures_of_input(match, predict, clean == labels, rows)]
    for description, relabelled in fixes.of_labels(match, clean):
        if _gains(clean == labels, right := clean == relabelled):
            cures.append((description, right))
    fix, tried = None, "No other upright axis, scale or label order that was tried does better."
    if cures:
        description, right = max(cures, key=lambda cure: cure[1].mean())
        fix = f"With {description}, the model gets {right.mean():.0%} of {len(right):,} trial "
        fix += "clouds right."
    if near_chance:
        fault = (
            f"Clean accuracy is {accuracy:.1%}, which is near chance, so any robustness figure "
            "would mislead: check the upright axis, the scale and the label order."
        )
        return Diagnosis(fault, fix or tried, near_chance=True)
    if _is_collapsed(clean, share=1) and not _is_collapsed(labels, share=1):
        return Diagnosis(_one_class(clean), fix or tried, near_chance=True)
    if fix:
        fault = (
            f"The model is being fed wrongly: clean accuracy is only {accuracy:.1%}, so the "
            "robustness figures would mislead."
        )
        return Diagnosis(fault, fix)
    return Diagnosis()


def _cures_of_input(
    match: Match, predict: Predict, is_right: np.ndarray, rows: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """The fixes that gain much, each with which of `rows` the model then gets right."""
    before, labels = is_right[rows], match.data.labels
    assert labels is not None
    if not _gains(before, np.ones_like(before)):
        return
    for fix in fixes.of_input(match, rows):
        # The misclassified clouds go first, since they are few and rule out most fixes.
        after = np.ones_like(before)
        for part in ~before, before:
            if _gains(before, after):
                after[part] = predict(fix, rows[part]) == labels[rows[part]]
        if _gains(before, after):
            yield fix.description, after


def _gains(before: np.ndarray, after: np.ndarray) -> bool:
    cured, broken = np.sum(after & ~before), np.sum(before & ~after)
    enough = max(LEAST_CLOUDS, LEAST_GAIN * len(before))
    return bool(cured - broken >= enough and cured >= CURED_PER_BROKEN * broken)


def _without_labels(
    match: Match, predict: Predict, clean: np.ndarray, rows: np.ndarray, ever_fooled: bool
) -> Diagnosis:
    is_collapsed = _is_collapsed(clean, COLLAPSED)
    caution = None
    if is_collapsed:
        caution = (
            f"But the model puts {_most(clean)} clouds in one class. If they are of several, it is "
            "being fed wrongly and these figures mislead: labels would tell."
        )
    for fix in fixes.of_units(match, rows):
        if not (is_collapsed or fix.is_called_for):
            continue
        after = predict(fix, rows)
        changed, classes = np.mean(after != clean[rows]), len(set(after))
        if changed < 1 - SPREAD or (after < 0).any():
            continue
        outcome = (
            f"With {fix.description}, {changed:.0%} of {len(rows)} trial clouds change their "
            f"class, and fall in {classes} class{'es' * (classes > 1)}."
        )
        # Clouds of one class look collapsed too, and wrong units may well scatter them. But a
        # model that no rotation moves at all is more likely blind than right.
        is_spread = _top_share(after) <= SPREAD and (fix.is_called_for or not ever_fooled)
        if is_collapsed and (is_spread or fix.is_urgent):
            outcome += " If the clouds really are of one class, say so with labels."
            return Diagnosis(_one_class(clean), outcome, near_chance=True)
        if not fix.is_called_for or classes < (before := len(set(clean[rows]))):
            continue
        if classes > before and changed >= SPREAD:
            fault = (
                "The model is being fed wrongly: it tells fewer classes apart in these units, so "
                "any robustness figure would mislead."
            )
            return Diagnosis(fault, outcome, near_chance=True)
        if not caution:
            caution = f"But the model may be being fed wrongly, which labels would tell. {outcome}"
    return Diagnosis(caution=caution)


def _one_class(clean: np.ndarray) -> str:
    return (
        f"The model puts {_most(clean)} clouds in one class, so it is being fed wrongly, and any "
        "robustness figure would mislead."
    )


def _most(classes: np.ndarray) -> str:
    count = round(_top_share(classes) * len(classes))
    return f"all {count:,}" if count == len(classes) else f"{count:,} of {len(classes):,}"


def _is_collapsed(classes: np.ndarray, share: float) -> bool:
    return len(classes) >= LEAST_COLLAPSED_CLOUDS and _top_share(classes) >= share


def _top_share(classes: np.ndarray) -> float:
    return np.unique(classes, return_counts=True)[1].max() / len(classes)
