"""The search of `UniversalSpectralAttack`: shapes that must fool a model and change alike."""

from collections.abc import Callable

import numpy as np

from isorobust.data.dataset import at_rows
from isorobust.spectral.band import BandShape
from isorobust.spectral.parallel import on_all_cores

# A pass costs a fraction of an eigensolve, so a shape gets up to this many between two.
PASSES = 6
# How far past the boundary a move aims, in logits.
AIM = 0.1
# The weight of the earlier gradients, without which moves zigzag across the creases of a network.
MOMENTUM = 0.4

# From the rows of some shapes to their margins, and those margins' gradients `(N, 3)`.
Ask = Callable[[np.ndarray], tuple[np.ndarray, list[np.ndarray]]]


class JointFit:
    """Each method moves the shapes by one step, with one rough eigensolve each.

    Attributes:
        change: log(1 + ρ), `(k,)`.
        best: Each shape's success that is nearest to that change, or else its last attempt.
        fooled: Which have had a success.
        passes: How many each has used.
    """

    def __init__(self, shapes: list[BandShape], ask: Ask) -> None:
        self.shapes, self._ask, self._rows = shapes, ask, np.arange(len(shapes))
        self.change, self.best = shapes[0].change.copy(), [shape.vertices for shape in shapes]
        self.fooled, self.passes = np.zeros(len(shapes), bool), np.zeros(len(shapes), int)
        self._best_changes = np.array([shape.change for shape in shapes])
        self._margins = np.zeros(len(shapes))
        self._slopes = np.array([shape.pull(0 * shape.clean) for shape in shapes])
        self._update(self._rows, momentum=0)

    def steer(self, stride: float, budget: float) -> None:
        """A projected step of `change`, in which each shape votes until it is well fooled."""
        pairs = zip(self.shapes, self._slopes, strict=True)
        votes = np.array([shape.response(slope, self.change) for shape, slope in pairs])
        direction = (1 + np.tanh(self._margins / 4)) / np.maximum(rms(votes), 1e-300) @ votes
        self.change -= stride * direction / max(rms(direction), 1e-300)
        self.change /= max(1.0, rms(self.change) / budget)
        for shape in self.shapes:
            shape.approach(self.change, forming=True)
        on_all_cores(BandShape.solve, self.shapes)
        self._update(self._rows, momentum=0)

    def correct(self) -> None:
        """Moves all shapes towards `change` and past the boundary, and `change` to their mean."""
        self._correct(self._rows)
        self.change = np.mean([shape.change for shape in self.shapes], axis=0)

    def correct_failures(self) -> None:
        """Likewise for the shapes that have had no success. `change` stays."""
        self._correct(np.flatnonzero(~self.fooled))

    def _correct(self, rows: np.ndarray) -> None:
        for row in rows:
            move = self.shapes[row].approach(self.change, forming=False)
            self._margins[row] += self._slopes[row] @ move
        standing = rows
        for _ in range(PASSES):
            for row in standing:
                self.shapes[row].lower(self._slopes[row], float(self._margins[row]) + AIM)
            self._update(standing, MOMENTUM)
            if not len(standing := standing[self._margins[standing] >= 0]):
                break
        on_all_cores(BandShape.solve, at_rows(self.shapes, rows))
        for row, shape in zip(rows, at_rows(self.shapes, rows), strict=True):
            goal, fools = shape.goal(self.change), self._margins[row] < 0
            is_nearer = rms(shape.change - goal) <= rms(self._best_changes[row] - goal)
            if (fools and is_nearer) or not self.fooled[row]:
                self.best[row], self._best_changes[row] = shape.vertices, shape.change
                self.fooled[row] = fools

    def _update(self, rows: np.ndarray, momentum: float) -> None:
        self._margins[rows], gradients = self._ask(rows)
        slopes = np.array(list(map(BandShape.pull, at_rows(self.shapes, rows), gradients)))
        self._slopes[rows] = momentum * self._slopes[rows] + (1 - momentum) * slopes
        self.passes[rows] += 1


def rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(values**2, axis=-1))
