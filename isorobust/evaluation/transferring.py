"""Whether clouds that were crafted against one model also fool the others."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from isorobust.attacks import CTRI
from isorobust.attacks.isometry import IsometryAttack, apply_matrices
from isorobust.data import Dataset
from isorobust.data.dataset import at_rows, same_size_groups
from isorobust.estimators import Estimator
from isorobust.estimators.estimator import as_estimator
from isorobust.evaluation.campaign import Outcomes, outcomes_of
from isorobust.evaluation.matching import matched_data
from isorobust.evaluation.statistics import rate
from isorobust.evaluation.summary import percent
from isorobust.geometry.isometries import rotation_matrix

Rate = dict[str, Any]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Transfer:
    """Printing it gives the table. A rate has `count`, `total`, `rate`, `low` and `high`.

    Attributes:
        rates: `rates[source][target]` is the share of the source's adversarial clouds, failures
            included, that fool the target, among those whose clean cloud both models get right.
        random: For each target, the share of its correct clouds that one rotation fools, drawn
            uniformly from the attack's range. Transfer means something only above this.
        outcomes: For each source, the fields of the attack's result but `x_adv`.
    """

    rates: dict[str, dict[str, Rate]]
    random: dict[str, Rate]
    outcomes: dict[str, Outcomes]

    def __repr__(self) -> str:
        rows = [["Crafted on \\ scored on", *self.random]]
        for name, rates in [*self.rates.items(), ("a random rotation", self.random)]:
            rows.append([name, *map(percent, rates.values())])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def transfer(
    models: Mapping[str, Any],
    x: Any,
    y: Any = None,
    *,
    attack: Callable[..., IsometryAttack] = CTRI,
    **settings: Any,
) -> Transfer:
    """Crafts on each model, and scores on all, beside the rate of a random rotation.

    Args:
        models: By name, anything that an attack accepts.
        x: Clouds, or a `Dataset`, which is matched to each model's classes and upright axis.
        y: Labels. Without any, a model counts as fooled where its own prediction changes.
        attack: The class of an untargeted attack.
        settings: The attack's, such as `max_angle`.
    """
    victims = {name: as_estimator(model) for name, model in check_models(models).items()}
    datasets, outcomes = {}, {}
    for name, victim in victims.items():
        crafter = attack(victim, **settings)
        if crafter.targeted or not isinstance(crafter, IsometryAttack):
            raise ValueError("Transfer is measured for untargeted isometry attacks.")
        data = datasets[name] = matched_data(victim, x, y, None, None, crafter.normals)
        outcomes[name] = outcomes_of(crafter.run(data.clouds, data.labels, data.faces))
    return score(victims, datasets, outcomes, crafter, x)


def check_models(models: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(models, Mapping) or len(models) < 2:
        raise ValueError('Give at least two models by name, as in {"old": first, "new": second}.')
    return models


def score(
    victims: dict[str, Estimator],
    datasets: dict[str, Dataset],
    outcomes: dict[str, Outcomes],
    attack: IsometryAttack,
    x: Any,
) -> Transfer:
    """`transfer`, from what `attack` found on each model and its own view of the data `x`."""
    # Data of no known upright axis reached every model as it was, and so must its attacks.
    is_oriented = x is None or (isinstance(x, Dataset) and x.up_axis is not None)
    correct = {
        name: found["clean_prediction"] == found["label"] for name, found in outcomes.items()
    }

    def fooled(source: str, target: str, matrices: np.ndarray, wanted: np.ndarray) -> Rate:
        data, rows = datasets[source], np.flatnonzero(wanted)
        hits = np.zeros(len(rows), bool)
        for part in same_size_groups([data.clouds[row] for row in rows], attack.batch_size):
            clouds = np.array([data.clouds[row] for row in rows[part]])
            clouds = apply_matrices(clouds, matrices[rows[part]], attack.normals)
            turned = Dataset(clouds, up_axis=data.up_axis if is_oriented else None)
            seen = turned.matched(None, datasets[target].up_axis, attack.normals).clouds
            prediction = victims[target].predict(seen, faces=at_rows(data.faces, rows[part]))
            hits[part] = prediction != outcomes[target]["label"][rows[part]]
        return rate(hits)

    rates = {
        source: {
            target: rate(found["success"][found["attacked"]])
            if target == source
            else fooled(source, target, found["matrix"], found["attacked"] & correct[target])
            for target in victims
        }
        for source, found in outcomes.items()
    }
    shape = len(next(iter(datasets.values()))), 3
    angles = np.random.default_rng(attack.seed).uniform(-1, 1, shape) * attack.limits
    turns = rotation_matrix(angles).numpy()
    random = {name: fooled(name, name, turns, correct[name]) for name in victims}
    return Transfer(rates, random, outcomes)
