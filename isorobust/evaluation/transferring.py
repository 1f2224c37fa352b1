"""Whether clouds that were crafted against one model also fool the others."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from isorobust import storage
from isorobust.attacks import CTRI
from isorobust.attacks.isometry import IsometryAttack, transformed
from isorobust.data import Dataset
from isorobust.data.dataset import at_rows
from isorobust.estimators import Estimator
from isorobust.estimators.estimator import as_estimator
from isorobust.evaluation.campaign import Outcomes, outcomes_of
from isorobust.evaluation.matching import match
from isorobust.evaluation.statistics import rate
from isorobust.evaluation.summary import percent
from isorobust.geometry.angles import angle_limits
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
    victims, outcomes = {}, {}
    for name, model in check_models(models).items():
        pair = match(as_estimator(model), x, y, normals=settings.get("normals"))
        crafter = attack(pair.victim, **settings)
        if crafter.targeted or not isinstance(crafter, IsometryAttack):
            raise ValueError("Transfer is measured for untargeted isometry attacks.")
        victims[name], data = pair.victim, pair.data
        outcomes[name] = outcomes_of(crafter.run(data.clouds, data.labels, data.faces))
    return score(victims, data, outcomes, crafter.get_params() | {"normals": pair.normals})


def check_models(models: Mapping[str, Any]) -> dict[str, Any]:
    """The models, under names that can be printed."""
    if not isinstance(models, Mapping) or len(models) < 2:
        raise ValueError('Give at least two models by name, as in {"old": first, "new": second}.')
    return {storage.readable(name): model for name, model in models.items()}


def score(
    victims: dict[str, Estimator],
    data: Dataset,
    outcomes: dict[str, Outcomes],
    params: Mapping[str, Any],
) -> Transfer:
    """`transfer`, from what an attack with these settings found on each model."""
    correct = {
        name: found["clean_prediction"] == found["label"] for name, found in outcomes.items()
    }

    def fooled(target: str, matrices: np.ndarray, wanted: np.ndarray) -> Rate:
        hits, size = np.zeros(len(data), bool), params["batch_size"]
        for rows in np.split(np.flatnonzero(wanted), range(size, wanted.sum(), size)):
            clouds, faces = at_rows(data.clouds, rows), at_rows(data.faces, rows)
            clouds = transformed(clouds, matrices[rows], params["normals"], faces)
            prediction = victims[target].predict(clouds, size, faces)
            hits[rows] = prediction != outcomes[target]["label"][rows]
        return rate(hits[wanted])

    rates = {
        source: {
            target: rate(found["success"][found["attacked"]])
            if target == source
            else fooled(target, found["matrix"], found["attacked"] & correct[target])
            for target in victims
        }
        for source, found in outcomes.items()
    }
    shares = np.random.default_rng(params["seed"]).uniform(-1, 1, (len(data), 3))
    turns = rotation_matrix(shares * angle_limits(params["max_angle"])).numpy()
    random = {name: fooled(name, turns, correct[name]) for name in victims}
    return Transfer(rates, random, outcomes)
