"""Randomised smoothing over rotations (after Cohen, Rosenfeld and Kolter, ICML 2019)."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import stats
from tqdm.auto import tqdm

from isorobust import settings, storage
from isorobust.attacks import inputs
from isorobust.attacks.isometry import apply_matrices
from isorobust.estimators.estimator import as_estimator
from isorobust.geometry.axes import AXES
from isorobust.geometry.isometries import noisy_rotation, rotation_matrix
from isorobust.geometry.normals import has_normals

ABSTAIN = -1


@dataclasses.dataclass(eq=False)
class RotationSmoothing:
    """The class that a model gives most often under random rotations, and how far that must hold.

    A radius r covers every rotation about the cloud's centroid by an angle below r: about `axis`
    if one is given, and otherwise about any axis. docs/defences.md derives both bounds.
    Rows of zeros that pad a cloud stay where they are, and are left out of its centroid.

    Args:
        estimator: Anything that an attack accepts. Its labels are all that is used.
        sigma: The size of the random rotations, in radians.
        axis: `"x"`, `"y"` or `"z"` to turn, and so to certify, about that axis alone.
        samples: Votes for a prediction or a bound.
        selection_samples: Further votes, by which `certify` picks the class to bound.
        alpha: The chance that a prediction or a certificate is wrong.
        normals: Whether columns 3 to 5 are normals, which then rotate with the points. By default
            they are if they have unit length.
        batch_size: Votes at a time.
        seed: By default every call draws fresh noise. A seed gives one result for a cloud, wherever
            it stands among the others, but `alpha` then does not hold against whoever knows it.
        verbose: Whether a long call shows a progress bar.

    >>> def upright(x):
    ...     return (x[:, 0, 2] > 0).astype(int)
    >>> pole = np.array([[(0, 0, 1.0), (0, 0, -1.0)]])
    >>> prediction, radius = RotationSmoothing(upright, sigma=0.2).certify(pole)
    >>> prediction, radius.round(2)
    (array([1]), array([0.49]))
    """

    estimator: Any
    sigma: float = settings.amount(0.2, zero_allowed=False)
    _: dataclasses.KW_ONLY
    axis: str | None = settings.choice(None, *AXES)
    samples: int = settings.count(1000, least=1)
    selection_samples: int = settings.count(64, least=1)
    alpha: float = settings.amount(0.001, zero_allowed=False, below=1)
    normals: bool | None = settings.optional(settings.flag(False))
    batch_size: int = settings.count(32, least=1)
    seed: int | None = settings.optional(settings.WHOLE)
    verbose: bool = settings.flag(True)

    def __post_init__(self) -> None:
        settings.check(self)
        self._victim = as_estimator(self.estimator)

    def predict(self, x: Any) -> np.ndarray:
        """Classes `(B,)`, or −1 where the vote is too close to call."""
        predictions = []
        for vote in self._voters(x):
            votes = vote(self.samples)
            second, first = np.sort(votes)[-2:].tolist()
            is_clear = stats.binomtest(first, first + second).pvalue <= self.alpha
            predictions.append(votes.argmax() if is_clear else ABSTAIN)
        return np.array(predictions, np.int64)

    def certify(self, x: Any, n: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Classes `(B,)` and radii `(B,)` in radians, as in ART. An abstention is −1 and 0.

        `n` stands in for `samples`.
        """
        samples = self.samples if n is None else dataclasses.replace(self, samples=n).samples
        predictions, radii = [], []
        for vote in self._voters(x):
            favourite = vote(self.selection_samples).argmax()
            votes = vote(samples)
            radius = self.radius(votes[favourite : favourite + 1].sum(), samples)
            predictions.append(favourite if radius > 0 else ABSTAIN)
            radii.append(max(radius, 0.0))
        return np.array(predictions, np.int64), np.array(radii)

    def radius(self, votes: int, samples: int) -> float:
        """What so many votes for a class certify. It is positive only if they certify anything."""
        # The one-sided Clopper-Pearson bound on the class's share.
        share = stats.beta.ppf(self.alpha, votes, samples - votes + 1) if votes else 0.0
        distance = self.sigma * stats.norm.ppf(share)
        if self.axis is None:
            # Turning by θ moves the noise's centre, a unit quaternion, by 2·sin(θ/4).
            distance = 4 * np.arcsin(np.clip(distance / 4, -1, 1))
        return float(min(distance, np.pi))

    def _voters(self, x: Any) -> Iterator[Callable[[int], np.ndarray]]:
        """For each cloud, a function from a number of new votes to their count for each class."""
        if self.estimator not in (self._victim, self._victim.fn):
            self.__post_init__()
        settings.check(self)
        clouds = inputs.as_model_input(x)
        normals = len(clouds) > 0 and has_normals(clouds, self.normals)
        for cloud in tqdm(clouds, "Smoothing", unit="cloud", delay=2, disable=not self.verbose):
            seed = None if self.seed is None else [self.seed, int(storage.fingerprint([cloud]), 16)]
            rng = np.random.default_rng(seed)
            self._victim.reseed(int(rng.spawn(1)[0].integers(2**32)))  # The model may sample too.
            yield functools.partial(self._votes, cloud, normals, rng)

    def _votes(
        self, cloud: np.ndarray, normals: bool, rng: np.random.Generator, count: int
    ) -> np.ndarray:
        if self.axis is None:
            turns = noisy_rotation(rng.standard_normal((count, 4)), self.sigma).numpy()
        else:
            angles = np.outer(rng.normal(0, self.sigma, count), np.eye(3)[AXES.index(self.axis)])
            turns = rotation_matrix(angles).numpy()
        classes = []
        for batch in np.split(turns, range(self.batch_size, count, self.batch_size)):
            turned = apply_matrices(np.tile(cloud, (len(batch), 1, 1)), batch, normals)
            classes.append(self._victim.predict(turned, self.batch_size))
        return np.bincount(np.concatenate(classes), minlength=2)
