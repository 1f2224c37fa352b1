"""How little turning breaks a classifier, in one call."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from isorobust import storage
from isorobust.attacks import CTRI, TSI, Attack, MinimalStretch, WorstCaseRotation
from isorobust.attacks.isometry import IsometryAttack
from isorobust.defenses import RotationSmoothing
from isorobust.estimators import Estimator
from isorobust.estimators.estimator import as_estimator
from isorobust.evaluation import summary, surface
from isorobust.evaluation.campaign import Campaign
from isorobust.evaluation.certified import certified_accuracy
from isorobust.evaluation.confirming import Confirmation
from isorobust.evaluation.curve import accuracy_curve
from isorobust.evaluation.diagnosis import diagnose
from isorobust.evaluation.folder import PARTS, ResultsFolder
from isorobust.evaluation.matching import Match, match
from isorobust.evaluation.report import Report
from isorobust.geometry.angles import AngleRange
from isorobust.models import load_pretrained
from isorobust.settings import WHOLE, require

# The paper's heat maps have 6 cells an axis. With too few draws, a cell shows only its prior.
HEAT_MAP_CELLS = (2, 6)
DRAWS_PER_CELL = 15
FINGERPRINT_CLOUDS = 16


def audit(
    model: Any = None,
    x: Any = None,
    y: Any = None,
    *,
    faces: Any = None,
    out: storage.PathLike | ResultsFolder | None = None,
    class_names: Sequence[str] | None = None,
    up_axis: str | None = None,
    mirrored: bool | None = None,
    max_angle: AngleRange = np.pi / 16,
    attacks: Sequence[str] = ("TSI", "CTRI", "MinimalStretch"),
    max_samples: int = 10,
    max_iter: int = 50,
    stretch_clouds: int = 500,
    eps: float | None = None,
    norm: Any = "inf",
    bandwidth: int = 40,
    certify: float | None = None,
    certify_clouds: int = 100,
    certify_samples: int = 500,
    normals: bool | None = None,
    batch_size: int = 32,
    seed: int = 0,
    verbose: bool = True,
) -> Report:
    """Measures accuracy under the worst rotation, against the angle allowed, and runs the attacks.

    Angles, matrices and shapes are all in the frame of the data. The workers of a `tf.distribute`
    strategy share the clouds. Each must make the same call, and gets the same report. Only the
    first writes.

    Args:
        model: Anything that an attack accepts. By default, the pretrained PointNet.
        x: Clouds, or a `Dataset`, which is matched to the model's classes and upright axis. By
            default, the built-in shapes.
        y: Labels. Without any, the audit asks whether the model's own predictions change.
        faces: For meshes, as for an attack.
        out: A folder for the results. The same call resumes an interrupted audit in it. A finished
            one is moved to its subfolder `earlier`.
        class_names: Of the model's outputs, if it has no attribute of that name.
        up_axis: Of the model's training data, likewise. `x` must then know its own.
        mirrored: Whether that data held mirror images, as ModelNet's y-up releases do; likewise.
        max_angle: The range of the verdict and the attacks, in radians: one bound, or one for each
            axis. The curve scales it from π/64 to π.
        attacks: Which to run beside `WorstCaseRotation`, which always does.
        max_samples: The rotations that TSI and CTRI draw for a cloud.
        max_iter: CTRI's steps for a cloud.
        stretch_clouds: The attacks that need gradients cost the most, and take a random sample of
            this many clouds. 0 means all.
        eps: PGD's budget, in the units of the clouds. By default, the field's usual one.
        norm: PGD's norm, `"inf"` or 2.
        bandwidth: The eigenfunctions that the two spectral attacks may use.
        certify: A `sigma` for `RotationSmoothing`, in radians, to also measure certified accuracy.
        certify_clouds: The size of the random sample that is certified. 0 means all.
        certify_samples: The passes for each one's bound.
        normals: Whether columns 3 to 5 are normals. By default, they are if of unit length.
        batch_size: How many clouds are searched at once.
        seed: One seed gives one result.
        verbose: Whether to show progress.

    Returns:
        The figures and the adversarial clouds. Printing it gives the verdict.

    Raises:
        ValueError: The data, the model or a setting does not fit, or the workers' differ.
        FileExistsError: `out` is in use, or holds an interrupted audit with other settings.

    >>> poles = np.array([[(0, 0, 1), (0, 0, -1)], [(1, 0, 0), (-1, 0, 0)]])
    >>> report = audit(lambda x: np.abs(x[:, 0]), poles, [2, 0], max_angle=1, verbose=False)
    >>> report.summary["finding"]
    'A turn of at most 57.3° about each axis lowers accuracy from 100.0% to 0.0%.'
    """
    require(WHOLE, stretch_clouds=stretch_clouds, certify_clouds=certify_clouds, seed=seed)
    estimator = as_estimator(load_pretrained() if model is None else model)
    estimator.reseed(seed)
    known: dict[str, Any] = {"class_names": class_names, "up_axis": up_axis, "mirrored": mirrored}
    pair = match(estimator, x, y, faces=faces, normals=normals, **known)
    victim, data = pair.victim, pair.data
    common: dict[str, Any] = {"batch_size": batch_size, "seed": seed}
    rotating: dict[str, Any] = common | {"normals": pair.normals, "verbose": False}
    available = [
        *_isometry_attacks(
            victim, len(data), max_samples, max_iter, max_angle=max_angle, **rotating
        ),
        *surface.attacks(victim, eps, norm, bandwidth, **common),
    ]
    asked = _chosen(attacks, available)
    chosen, notes = _runnable(asked, pair)
    if certify is not None and victim.takes_faces and data.faces:
        raise ValueError("Certificates are for classifiers of clouds, and this one takes meshes.")
    smoothing = certify is not None and RotationSmoothing(
        victim, sigma=certify, samples=certify_samples, **rotating
    )

    settings = _settings(pair, asked) | {"stretch_clouds": int(stretch_clouds)}
    team = victim.team.or_current()
    team.require_same(**settings, certificates=repr((certify, certify_clouds, certify_samples)))
    folder = out if out is None or isinstance(out, ResultsFolder) else ResultsFolder(out)
    with contextlib.ExitStack() as stack:
        if folder:
            confirmation = Confirmation(pair, batch_size)
            stack.enter_context(folder.claimed(team, "audit", settings, confirmation.doubt))
            team.from_chief(lambda: confirmation.record(folder.path / PARTS))
            notes += folder.notes
        estimator.reseed(seed)  # So that a model which samples gives the same without a folder.
        parts = folder.path / PARTS if folder else None
        campaign = Campaign(victim, data, parts, batch_size, verbose)
        # Shuffled, since data is often sorted by class, which would bias samples and TSI.
        order = np.random.default_rng(seed).permutation(len(data))
        report = _measure(pair, campaign, chosen, order, settings, notes)
        if smoothing:
            rows = order[: certify_clouds or None]
            report.summary["certified"] = certified_accuracy(campaign, smoothing, rows)
        if folder and team.is_chief:
            report.save(folder.path)
    return dataclasses.replace(report, earlier=folder.earlier if folder else None)


def _measure(
    pair: Match,
    campaign: Campaign,
    attacks: dict[str, Any],
    order: np.ndarray,
    settings: dict[str, Any],
    notes: list[str],
) -> Report:
    """Runs the attacks on the correctly classified clouds, in `order`."""
    data, correct = pair.data, order[campaign.clean[order] == campaign.labels[order]]
    sample = correct[: settings["stretch_clouds"] or None]
    outcomes = {
        name: campaign.attack(name, attack, sample if attack.needs_gradient else correct)
        for name, attack in attacks.items()
        if isinstance(attack, IsometryAttack)
    }
    curve = accuracy_curve(campaign, attacks["WorstCaseRotation"], correct, outcomes)
    moved = {
        name: surface.measure(campaign, attack, sample)
        for name, attack in attacks.items()
        if name not in outcomes
    }
    ever_fooled = len(curve[max(curve)]) < len(correct)
    figures = summary.summarise(
        settings | {"attacks": {name: settings["attacks"][name] for name in attacks}},
        outcomes,
        {name: sizes for name, (_, sizes) in moved.items()},
        curve,
        attacks["TSI"].posterior if "TSI" in attacks else None,
        diagnose(pair, campaign.clean, order, campaign.batch_size, ever_fooled),
        [*data.notes, *pair.model.notes, *notes],
    )
    outcomes |= {name: found for name, (found, _) in moved.items()}
    return Report(figures, outcomes, data.clouds, data.up_axis or "z", data.faces, campaign.moved)


def _runnable(attacks: dict[str, Attack], pair: Match) -> tuple[dict[str, Attack], list[str]]:
    """The attacks that suit the model, and notes on what shapes their results."""
    victim, notes = pair.victim, []
    if victim.is_filtered:
        notes.append("The model filters its input, and the attacks saw that defence.")
    wanting = [name for name, attack in attacks.items() if attack.needs_gradient]
    if wanting and not victim.has_gradients:
        notes.append(f"The model gives no gradients, so {' and '.join(wanting)} did not run.")
        attacks = {name: attack for name, attack in attacks.items() if name not in wanting}
    for attack in attacks.values():  # So that a misfit is named before any long run.
        attack.plan(pair.data.clouds, pair.data.faces)
    if victim.behaviour.random:
        notes.append("The model's predictions are random, so each verdict is one fresh draw.")
    return attacks, notes


def _settings(pair: Match, attacks: dict[str, Attack]) -> dict[str, Any]:
    """Everything that decides the results, as JSON values."""

    def plain(attack: Attack) -> dict[str, Any]:
        params = attack.get_params()
        if isinstance(attack, IsometryAttack):
            params["max_angle"] = attack.limits
        return {
            key: np.asarray(value).tolist() for key, value in params.items() if key != "verbose"
        }

    data = pair.data
    some = slice(None, None, math.ceil(len(data) / FINGERPRINT_CLOUDS))
    return {
        "model": pair.victim.fingerprint(data.clouds[some], data.faces and data.faces[some]),
        "data": storage.fingerprint([*data.clouds, *(data.faces or ())]),
        "labels": None if data.labels is None else storage.fingerprint([data.labels]),
        "class_names": data.class_names and list(data.class_names),
        "up_axis": data.up_axis,
        "axis_change": None if pair.axis_change is None else pair.axis_change.tolist(),
        "attacks": {name: plain(attack) for name, attack in attacks.items()},
    }


def _isometry_attacks(
    victim: Estimator,
    clouds: int,
    max_samples: int,
    max_iter: int,
    **common: Any,
) -> list[IsometryAttack]:
    cells = int(np.clip(np.cbrt(clouds * max_samples / DRAWS_PER_CELL), *HEAT_MAP_CELLS))
    paper: dict[str, Any] = {"max_samples": max_samples, "cells": cells}
    known: list[IsometryAttack] = [
        WorstCaseRotation(victim, **common),
        TSI(victim, **paper, **common),
        CTRI(victim, max_iter=max_iter, **paper, **common),
        MinimalStretch(victim, **common),
    ]
    if not known[0].limits.any():
        raise ValueError("An audit needs a max_angle above 0 about some axis.")
    return known


def _chosen(names: Sequence[str], known: list[Any]) -> dict[str, Any]:
    """The named attacks, and always the first."""
    by_name = {type(attack).__name__: attack for attack in known}
    wanted = {
        name.replace("_", "").lower() for name in ([names] if isinstance(names, str) else names)
    }
    if unknown := wanted - set(map(str.lower, by_name)):
        raise ValueError(f"Unknown attack {unknown.pop()!r}. Choose from: {', '.join(by_name)}.")
    return {
        name: attack
        for name, attack in by_name.items()
        if name.lower() in wanted or attack is known[0]
    }
