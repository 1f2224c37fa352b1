"""Runs attacks over a dataset in parts, each saved as it finishes, so that a run can resume."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from isorobust import storage
from isorobust.attacks import TSI, IsometryResult, Posterior
from isorobust.attacks.inputs import Clouds
from isorobust.attacks.isometry import IsometryAttack
from isorobust.estimators import Estimator

PART_VERSION = 1
BATCHES_PER_PART = 8
# The fields of an `IsometryResult`, a row per cloud. Its matrices stand in for `x_adv`.
Outcomes = dict[str, np.ndarray]
FIELDS = [f.name for f in dataclasses.fields(IsometryResult) if f.type is np.ndarray]


class Campaign:
    """One victim and one dataset. With no `folder`, nothing is saved.

    Attributes:
        clean: The model's class for every clean cloud.
        labels: Those given, or else `clean`.
    """

    def __init__(
        self,
        victim: Estimator,
        clouds: Clouds,
        labels: np.ndarray | None,
        folder: Path | None,
        batch_size: int,
        verbose: bool,
    ) -> None:
        self.victim = victim
        self.clouds = clouds
        self.folder = folder
        self.batch_size = batch_size
        self.verbose = verbose
        self.clean = self._predict()
        self.labels = self.clean if labels is None else labels

    def _predict(self) -> np.ndarray:
        def run(rows: np.ndarray, progress: tqdm) -> Outcomes:
            prediction = self.victim.predict([self.clouds[row] for row in rows], self.batch_size)
            progress.update(len(rows))
            return {"prediction": prediction}

        parts = self.parts("clean", "Clean accuracy", np.arange(len(self.clouds)), run)
        return np.concatenate([part["prediction"] for _, part in parts])

    def attack(self, name: str, attack: IsometryAttack, rows: np.ndarray) -> Outcomes:
        """Attacks `rows` in their order. The other clouds appear as not attacked."""
        labels, clean = self.labels, self.clean

        def run(rows: np.ndarray, progress: tqdm) -> Outcomes:
            result = attack.run([self.clouds[row] for row in rows], labels[rows], progress=progress)
            belief = vars(attack.posterior) if isinstance(attack, TSI) else {}
            return {field: getattr(result, field) for field in FIELDS} | belief

        blank = attack.run([])
        outcomes = {}
        for field in FIELDS:
            values = getattr(blank, field)
            outcomes[field] = np.zeros((len(labels), *values.shape[1:]), values.dtype)
        outcomes["matrix"][:], outcomes["in_range"][:] = np.eye(3), True
        outcomes |= {
            "label": labels.copy(),
            "clean_prediction": clean.copy(),
            "prediction": clean.copy(),
        }

        title = f"{type(attack).__name__} ±{np.degrees(attack.limits.max()):.4g}°"
        for part_rows, part in self.parts(name, title, rows, run):
            for field in FIELDS:
                outcomes[field][part_rows] = part[field]
            if isinstance(attack, TSI):
                attack.posterior = Posterior(part["bounds"], part["alpha"], part["beta"])
        return outcomes

    def parts(
        self, name: str, title: str, rows: np.ndarray, run: Callable[[np.ndarray, tqdm], Outcomes]
    ) -> Iterator[tuple[np.ndarray, Outcomes]]:
        """`run` on a few batches of `rows` at a time, or what it gave in an earlier run."""
        size = BATCHES_PER_PART * self.batch_size
        quiet = not self.verbose or not len(rows)
        with tqdm(
            desc=title, total=len(rows), unit="cloud", leave=False, disable=quiet
        ) as progress:
            for start in range(0, len(rows), size):
                part_rows = rows[start : start + size]
                path = self.folder and self.folder / "parts" / f"{name}-{start}.npz"
                if path and path.exists():
                    part = storage.load_arrays(path, "audit part", PART_VERSION)
                    progress.update(len(part_rows))
                else:
                    part = run(part_rows, progress)
                    if path:
                        storage.save_arrays(path, "audit part", PART_VERSION, part)
                yield part_rows, part
