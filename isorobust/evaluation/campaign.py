"""Runs attacks over a dataset in parts, each saved as it finishes, so that a run can resume."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from isorobust import storage
from isorobust.attacks import TSI, Attack, Result, UniversalSpectralAttack
from isorobust.attacks.isometry import IsometryAttack
from isorobust.data import Dataset
from isorobust.data.dataset import at_rows
from isorobust.estimators import Estimator

PART_KIND, PART_VERSION = "audit part", 2
BATCHES_PER_PART = 8
# The fields of an attack's result but `x_adv`, a row per cloud.
Outcomes = dict[str, np.ndarray]


def outcomes_of(result: Result) -> Outcomes:
    fields = (field.name for field in dataclasses.fields(result) if field.type is np.ndarray)
    return {name: getattr(result, name) for name in fields}


def joined(clouds: list[np.ndarray]) -> Outcomes:
    """Clouds of any sizes as two arrays."""
    return {"points": np.concatenate(clouds), "sizes": np.array(list(map(len, clouds)))}


def split(part: Outcomes) -> list[np.ndarray]:
    """The inverse of `joined`."""
    return np.split(part["points"], np.cumsum(part["sizes"])[:-1])


def load_part(path: Path) -> Outcomes:
    return storage.load_arrays(path, PART_KIND, PART_VERSION)


class Campaign:
    """One victim and one dataset. With no `folder` for the parts, nothing is saved.

    Attributes:
        clean: The model's class for every clean cloud.
        labels: Those given, or else `clean`.
        moved: By name and row, the shapes of the attacks that no matrix describes.
    """

    def __init__(
        self,
        victim: Estimator,
        data: Dataset,
        folder: Path | None,
        batch_size: int,
        verbose: bool,
    ) -> None:
        self.victim = victim
        self.clouds, self.faces = data.clouds, data.faces
        self.folder = folder
        self.batch_size = batch_size
        self.verbose = verbose
        self.clean = self._predict()
        self.labels = self.clean if data.labels is None else data.labels
        self.moved: dict[str, dict[int, np.ndarray]] = {}

    def _predict(self) -> np.ndarray:
        def run(rows: np.ndarray, progress: tqdm) -> Outcomes:
            prediction = self.victim.predict(
                at_rows(self.clouds, rows), self.batch_size, at_rows(self.faces, rows)
            )
            progress.update(len(rows))
            return {"prediction": prediction}

        parts = self.parts("clean", "Clean accuracy", np.arange(len(self.clouds)), run)
        return np.concatenate([part["prediction"] for _, part in parts])

    def attack(self, name: str, attack: Attack, rows: np.ndarray) -> Outcomes:
        """Attacks `rows` in their order. The other clouds appear as not attacked."""
        labels, clean, is_isometry = self.labels, self.clean, isinstance(attack, IsometryAttack)

        def run(rows: np.ndarray, progress: tqdm) -> Outcomes:
            shapes = at_rows(self.clouds, rows), labels[rows], at_rows(self.faces, rows)
            if not isinstance(attack, TSI):
                result = attack.run(*shapes, progress=progress)
                return outcomes_of(result) | ({} if is_isometry else joined(result.x_adv))
            # A part holds what it adds to the posterior, so that workers' shares add up.
            before = copy.deepcopy(attack.posterior)
            found, after = outcomes_of(attack.run(*shapes, progress=progress)), attack.posterior
            attack.posterior = before
            return found | {
                "alpha": (after.alpha - before.alpha)[None],
                "beta": (after.beta - before.beta)[None],
            }

        outcomes = attack.untouched(len(labels))
        outcomes["queries"][:], outcomes["success"] = 0, np.zeros(len(labels), bool)
        outcomes["label"][:], outcomes["clean_prediction"][:] = labels, clean
        outcomes["prediction"][:] = clean
        title, is_universal = type(attack).__name__, isinstance(attack, UniversalSpectralAttack)
        if isinstance(attack, IsometryAttack):
            title += f" ±{np.degrees(attack.limits.max()):.4g}°"
        for part_rows, part in self.parts(name, title, rows, run, is_universal):
            for field, values in outcomes.items():
                values[part_rows] = part[field]
            if isinstance(attack, TSI):
                attack.posterior.alpha += part["alpha"].sum(axis=0)
                attack.posterior.beta += part["beta"].sum(axis=0)
            if not is_isometry:
                self.moved.setdefault(name, {}).update(zip(part_rows, split(part), strict=True))
        return outcomes

    def parts(
        self,
        name: str,
        title: str,
        rows: np.ndarray,
        run: Callable[[np.ndarray, tqdm], Outcomes],
        together: bool = False,
    ) -> Iterator[tuple[np.ndarray, Outcomes]]:
        """`run` on a few batches of `rows` at a time, or what it gave in an earlier run.

        The workers share each part, unless all rows must stay `together`.
        """
        team = self.victim.team.or_current()
        size = len(rows) + 1 if together else BATCHES_PER_PART * self.batch_size * team.workers
        quiet = not (self.verbose and len(rows) and team.is_chief)
        with tqdm(
            desc=title, total=len(rows), unit="cloud", leave=False, disable=quiet
        ) as progress:
            start = 0
            while start < len(rows):
                path = self.folder and self.folder / f"{name}-{start}.npz"
                if not (part := team.from_chief(functools.partial(_saved, path))):
                    whole = rows[start : start + size]
                    own = np.array_split(whole, 1 if together else team.workers)[team.index :][:1]
                    share = run(own[0], progress) | {"rows": own[0]} if own and len(own[0]) else {}
                    part = team.joined(share)
                    if path and team.is_chief:
                        storage.save_arrays(path, PART_KIND, PART_VERSION, part)
                part_rows = part.pop("rows")
                start += len(part_rows)
                progress.update(start - progress.n)
                yield part_rows, part


def _saved(path: Path | None) -> Outcomes:
    return load_part(path) if path and path.exists() else {}
