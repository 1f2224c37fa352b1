"""Confirms on the live model that an interrupted audit's saved work is this model's.

Equal weights are not enough: a model can gain a defence, or another gradient, and keep them.
"""

import functools
from pathlib import Path

import numpy as np

from isorobust import storage
from isorobust.attacks.isometry import transformed
from isorobust.data.dataset import at_rows
from isorobust.estimators.estimator import Faces
from isorobust.evaluation.campaign import Outcomes, load_part, split
from isorobust.evaluation.matching import Match
from isorobust.geometry.isometries import rotation_matrix
from isorobust.geometry.padding import real_rows

KIND, VERSION, FILE = "audit responses", 1, "responses.npz"
PROBE_CLOUDS = 8
# Each probe cloud is tried under rotations by up to these angles, and with this much jitter, in
# standard deviations of its coordinates.
PROBES = ((0, 0), (0.2, 0), (np.pi, 0), (0, 0.1))
# Of the norm. Scores differ by this much between processors, and gradients by more, since a near
# tie sends them through another point.
TOLERANCES = {"scores": 1e-3, "gradients": 5e-2}


class Confirmation:
    """A model's responses to fixed probes, and its verdicts on the attempts that were saved."""

    def __init__(self, match: Match, batch_size: int) -> None:
        self._victim, self._data, self._normals = match.victim, match.data, match.normals
        self._batch_size = batch_size

    def record(self, parts: Path) -> None:
        """Saves the model's responses beside the parts of a run that is starting."""
        if not self._victim.behaviour.random and not (parts / FILE).exists():
            storage.save_arrays(parts / FILE, KIND, VERSION, self._responses)

    def doubt(self, parts: Path) -> str | None:
        """Why the saved parts cannot be taken for this model's, or None if they can."""
        if self._victim.behaviour.random:
            return "a random model cannot confirm it"
        try:
            saved = storage.load_arrays(parts / FILE, KIND, VERSION)
            for name, tolerance in TOLERANCES.items():
                if not _agree(saved[name], self._responses[name], tolerance):
                    return f"the model now gives other {name}"
            for path in sorted(set(parts.glob("*.npz")) - {parts / FILE}):
                if not self._holds(load_part(path)):
                    return f"the model now judges the clouds of {path.name} differently"
        except (FileNotFoundError, ValueError) as error:
            return f"it is damaged: {storage.readable(str(error)).rstrip('.')}"
        return None

    def _holds(self, part: Outcomes) -> bool:
        if "radius" in part:  # A certificate is a vote over attempts that were not kept.
            return True
        rows, classes = part["rows"], part["prediction"]
        if "points" in part:
            # A failure may have been refuted on another cloud than the saved one, as in PointDrop.
            won = np.flatnonzero(part["success"])
            attempts, rows, classes = at_rows(split(part), won), rows[won], classes[won]
        elif "matrix" in part:
            attempts = self._transformed(rows, part["matrix"])
        else:
            attempts = at_rows(self._data.clouds, rows)
        faces = at_rows(self._data.faces, rows)
        return np.array_equal(self._victim.predict(attempts, self._batch_size, faces), classes)

    def _transformed(self, rows: np.ndarray, matrices: np.ndarray) -> list[np.ndarray]:
        clouds, faces = at_rows(self._data.clouds, rows), at_rows(self._data.faces, rows)
        return transformed(clouds, matrices, self._normals, faces)

    @functools.cached_property
    def _responses(self) -> dict[str, np.ndarray]:
        victim, (probes, faces) = self._victim, self._probes()
        scores, gradients = victim.scores(probes, self._batch_size, faces), [np.zeros(0)]
        for rows in victim.groups(probes, faces, self._batch_size) if victim.has_gradients else ():
            # The margin's pass is the one that the attacks compile anyway.
            goal = np.zeros(len(rows), np.int32), np.zeros(len(rows), bool)
            batch, given = np.array(at_rows(probes, rows), np.float32), victim.faces_at(faces, rows)
            slopes = victim.feedback(batch, *goal, "margin", given).gradient.numpy()
            # The gradient by the cloud's linear map, which is small however large the cloud.
            gradients.append((slopes[..., :3].mT @ batch[..., :3]).ravel())
        return {"scores": scores.astype(float), "gradients": np.concatenate(gradients)}

    def _probes(self) -> tuple[list[np.ndarray], Faces]:
        rng = np.random.default_rng(0)
        some = np.unique(np.linspace(0, len(self._data) - 1, PROBE_CLOUDS).astype(int))
        rows, (angles, jitters) = np.repeat(some, len(PROBES)), np.tile(PROBES, (len(some), 1)).T
        matrices = rotation_matrix(angles[:, None] * rng.uniform(-1, 1, (len(rows), 3))).numpy()
        probes, faces = self._transformed(rows, matrices), at_rows(self._data.faces, rows)
        for probe, real, jitter in zip(probes, real_rows(probes, faces), jitters, strict=True):
            points = probe[real, :3]
            probe[real, :3] += jitter * points.std(axis=0) * rng.normal(size=points.shape)
        return probes, faces


def _agree(saved: np.ndarray, live: np.ndarray, tolerance: float) -> bool:
    if saved.shape != live.shape or (np.isfinite(saved) != np.isfinite(live)).any():
        return False
    saved, live = saved[np.isfinite(saved)], live[np.isfinite(live)]
    return bool(np.linalg.norm(saved - live) <= tolerance * np.linalg.norm(saved))
