"""The usual ways in which data and a model disagree, each as a change that would mend it."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from isorobust.evaluation.matching import Match
from isorobust.geometry.axes import AXES, axis_change, change_axes
from isorobust.geometry.padding import real_rows_at
from isorobust.geometry.sampling import normalized

# Clouds within this much of the unit sphere, in radius and in centre, count as normalised.
NORMALISED = 0.05
# Clouds this many radii from the origin, or this many times too large or small for the unit
# sphere, are unusual input for a classifier.
FAR, OFF_SCALE = 2.0, 4.0
# The data's upright axis and the model's, and then whether each of the two is mirrored.
FRAMES = (
    ("z", "z", False, False),
    ("y", "y", False, False),
    ("y", "z", False, False),
    ("z", "y", False, False),
    ("y", "z", True, False),
    ("z", "y", False, True),
    ("y", "y", False, True),
    ("x", "z", False, False),
    ("z", "x", False, False),
)
LISTED_CLASSES = 4


@dataclasses.dataclass(frozen=True)
class Fix:
    """A change of the model's input.

    Attributes:
        description: It completes "With ...", and names the flag that makes the change.
        apply: From a row of the data to its changed cloud.
        is_called_for: Whether the clouds alone suggest it.
        is_urgent: Whether they all but demand it.
    """

    description: str
    apply: Callable[[int], np.ndarray]
    is_called_for: bool = False
    is_urgent: bool = False


def of_input(match: Match, rows: np.ndarray) -> list[Fix]:
    """Other units, other axes, and both. `rows` are a sample of the data."""
    units, frames = _units(match, rows), [*_frames(match)]
    scales = [
        Fix(f"the clouds at {name} their size", functools.partial(_mapped, match, _scaled(factor)))
        for name, factor in (("half", 0.5), ("twice", 2.0))
    ]
    fixes = [_in_frame(match, fix, match.axis_change) for fix in units + scales]
    stored = match.data.clouds.__getitem__
    fixes += [_in_frame(match, Fix(name, stored), matrix) for name, matrix in frames]
    for name, matrix in frames if units else ():
        both = Fix(f"{units[0].description} and {name}", units[0].apply)
        fixes.append(_in_frame(match, both, matrix))
    return fixes


def of_units(match: Match, rows: np.ndarray) -> list[Fix]:
    """Normalising, centring, or neither, in the frame that the model gets now."""
    return [_in_frame(match, fix, match.axis_change) for fix in _units(match, rows)]


def _units(match: Match, rows: np.ndarray) -> list[Fix]:
    """The fixes that undo a normalisation or make one, the likelier first."""
    if (stored := match.data.normalization) is not None:

        def restored(points: np.ndarray, row: int) -> np.ndarray:
            return points * stored[row, 3] + stored[row, :3]

        name = "the clouds in their own units (--nonormalize)"
        return [Fix(name, functools.partial(_mapped, match, restored))]
    spheres = np.array([_sphere(match, row) for row in rows])
    radius = np.median(spheres[:, 3])
    offset = np.median(np.linalg.norm(spheres[:, :3], axis=1) / spheres[:, 3])
    if offset <= NORMALISED and np.abs(spheres[:, 3] - 1).max() <= NORMALISED:
        return []

    def centred(points: np.ndarray, row: int) -> np.ndarray:
        return points - points.mean(axis=0)

    def normalised(points: np.ndarray, row: int) -> np.ndarray:
        return centred(points, row) / _sphere(match, row)[3]

    is_far, is_off_scale = bool(offset > FAR), not 1 / OFF_SCALE < radius < OFF_SCALE
    name = "each cloud centred and scaled to the unit sphere (--normalize)"
    fixes = [Fix(name, functools.partial(_mapped, match, normalised), is_far or is_off_scale)]
    if offset > NORMALISED:
        centring = functools.partial(_mapped, match, centred)
        fixes.append(Fix("each cloud centred on its mean", centring, is_far, is_far))
    return fixes


def _frames(match: Match) -> Iterator[tuple[str, np.ndarray]]:
    """Each other change of axes once, under the flags that best agree with what is known."""
    tried = [np.eye(3) if match.axis_change is None else match.axis_change]

    def contradictions(frame: tuple[str, str, bool, bool]) -> tuple[bool, bool]:
        return frame[1] != (match.up_axis or frame[1]), frame[0] != (match.data.up_axis or frame[0])

    for frame in sorted(FRAMES, key=contradictions):
        source, target, data_mirrored, model_mirrored = frame
        matrix = axis_change(*frame)
        if any(np.array_equal(matrix, other) for other in tried):
            continue
        tried.append(matrix)
        flags = f"--up_axis {source} --model_up_axis {target}"
        if data_mirrored != match.data.mirrored:
            flags += " --mirrored" if data_mirrored else " --nomirrored"
        if model_mirrored or match.data.is_modelnet or getattr(match.model.fn, "mirrored", False):
            flags += " --model_mirrored" if model_mirrored else " --nomodel_mirrored"
        x, y, z = ("-" * int(row.sum() < 0) + AXES[np.abs(row).argmax()] for row in matrix)
        yield f"the coordinates as {x}, {y}, {z} (the upright axis: {flags})", matrix


def _in_frame(match: Match, fix: Fix, matrix: np.ndarray | None) -> Fix:
    if matrix is None:
        return fix
    return dataclasses.replace(
        fix, apply=lambda row: change_axes(fix.apply(row), matrix, match.normals)
    )


def _scaled(factor: float) -> Callable[[np.ndarray, int], np.ndarray]:
    return lambda points, row: factor * points


def _mapped(match: Match, function: Callable[[np.ndarray, int], Any], row: int) -> np.ndarray:
    """A cloud with `function` applied to the xyz of its real points."""
    data = match.data
    cloud, real = np.array(data.clouds[row], float), real_rows_at(data.clouds, data.faces, row)
    cloud[real, :3] = function(cloud[real, :3], row)
    return cloud


def _sphere(match: Match, row: int) -> np.ndarray:
    """A cloud's centroid, and then its radius, as `--normalize` would find them."""
    real = real_rows_at(match.data.clouds, match.data.faces, row)
    return normalized(match.data.clouds[row], ~real[:, None])[1]


def of_labels(match: Match, predictions: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Other orders of the classes, each as its description and the labels in that order."""
    labels = match.data.labels
    if match.by_name or labels is None:
        return
    names = match.data.class_names or ()
    names += tuple(map(str, range(len(names), labels.max() + 1)))
    orders: dict[str, Callable[[str], Any]] = {
        "whatever their case": str.casefold,
        "as text": str,
        "by the numbers in them": _natural_key,
    }
    advice = "(the label order: give the model's with --class_names)"
    for how, key in orders.items():
        places = np.argsort(sorted(range(len(names)), key=lambda index: key(names[index])))
        yield f"the class names sorted {how} {advice}", places[labels]

    # An order that is fitted to the predictions is judged on clouds that it was not fitted to.
    by_class = np.argsort(labels, kind="stable")
    held_out = np.zeros_like(labels)
    for fitted, judged in (by_class[::2], by_class[1::2]), (by_class[1::2], by_class[::2]):
        order = _best_order(labels[fitted], predictions[fitted], len(names))
        held_out[judged] = order[labels[judged]]
    order = _best_order(labels, predictions, len(names))
    moves = [
        f"{names[label]} as {order[label]}" for label in np.unique(labels) if order[label] != label
    ]
    listed = ", ".join(moves[:LISTED_CLASSES]) + (", and so on" if moves[LISTED_CLASSES:] else "")
    if moves:
        yield f"the classes numbered anew, {listed} {advice}", held_out


def _natural_key(name: str) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.casefold())]


def _best_order(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """For each class, an output of its own, such that most predictions are right."""
    present, outputs = np.unique(labels), np.union1d(labels, predictions)
    # Half a vote for the order as it is settles ties.
    votes = 0.5 * (present[:, None] == outputs)
    np.add.at(votes, (present.searchsorted(labels), outputs.searchsorted(predictions)), 1)
    order = np.arange(classes)
    order[present] = outputs[linear_sum_assignment(votes, maximize=True)[1]]
    return order
