"""What a checkpoint of adversarial training must know of the attacks."""

import copy
from collections.abc import Sequence
from typing import Any

import keras

from isorobust import storage
from isorobust.attacks import TSI
from isorobust.attacks.base import Attack
from isorobust.attacks.isometry import IsometryAttack
from isorobust.checkpoints import config_digest
from isorobust.estimators.estimator import as_estimator
from isorobust.geometry.normals import has_normals


def as_applied_to(attack: Attack, clouds: Any) -> Attack:
    """A copy whose `normals` says what happens to these clouds, also where that is detected."""
    applied = copy.copy(attack)
    if isinstance(applied, IsometryAttack):
        applied.normals = has_normals(clouds, applied.normals)
    return applied


def posteriors(attacks: Sequence[Attack]) -> dict[str, Any]:
    """What the attacks have learnt, under its names in a checkpoint."""
    numbered = enumerate(attacks)
    return {f"posterior_{n}": each.posterior for n, each in numbered if isinstance(each, TSI)}


def victims_digest(attacks: Sequence[Attack], model: keras.Model) -> str:
    """Tells apart the models that the attacks are aimed at, which need not be the trained one."""
    trained, victims = set(map(id, model.weights)), []
    for estimator in (as_estimator(attack.estimator) for attack in attacks):
        weights = estimator.fn.weights if isinstance(estimator.fn, keras.Layer) else []
        fixed = storage.fingerprint(each.numpy() for each in weights if id(each) not in trained)
        victims.append([estimator.fn, estimator.preprocess, fixed])
    return config_digest(victims)
