"""One isospectralization as its solvers see it: nodes, not vertices, and a start of unit area."""

import dataclasses

import numpy as np

from isorobust.spectral.lanczos import lowest_modes
from isorobust.spectral.laplacian import Laplacian
from isorobust.spectral.moves import Moves, band_moves, free_moves
from isorobust.spectral.regularisers import Regulariser

# For the eigensolver within a search. It leaves an error near 1e-4.
ROUGH_TOLERANCE = 1e-2
# A random start is bent in this many of the smoothest functions.
SHAKEN_MODES = 10


@dataclasses.dataclass(frozen=True, eq=False)
class Estimate:
    """A shape on the way, with the largest relative error of each shape before it and its own."""

    operator: Laplacian
    values: np.ndarray
    vectors: np.ndarray
    penalty: float
    penalty_gradient: np.ndarray
    history: tuple[float, ...]


class Problem:
    """The shape `start`, which is to have the eigenvalues `target` by moving along `axes` axes."""

    def __init__(
        self,
        start: Laplacian,
        target: np.ndarray,
        regulariser: Regulariser,
        axes: int,
        bandwidth: int | None,
    ) -> None:
        self.start, self.target, self.regulariser = start, target, regulariser
        self.axes, self.bandwidth = axes, bandwidth
        self._modes = lowest_modes(start, bandwidth or min(SHAKEN_MODES, len(target)))

    def at(self, points: np.ndarray, before: Estimate | None = None) -> Estimate:
        """The shape with its nodes at `points`, as the step after `before`."""
        operator = Laplacian(self.start.surface, points)
        values, vectors = lowest_modes(operator, len(self.target), ROUGH_TOLERANCE)
        history = (*(before.history if before else ()), np.abs(values / self.target - 1).max())
        return Estimate(operator, values, vectors, *self.regulariser(points), history)

    def moves(self, operator: Laplacian, regularised: bool = True) -> Moves:
        """Those that suit a step from this shape."""
        if self.bandwidth:
            return band_moves(*self._modes)
        return self.regulariser.moves(operator) if regularised else free_moves(operator)

    def moved(self, points: np.ndarray, displacement: np.ndarray) -> np.ndarray:
        return points + np.pad(displacement, ((0, 0), (0, 3 - self.axes)))

    def shaken(self, generator: np.random.Generator) -> np.ndarray:
        """The start, bent at random."""
        values, vectors = (part[..., :SHAKEN_MODES] for part in self._modes)
        bend = vectors / values @ generator.normal(size=(len(values), self.axes))
        bend *= self.regulariser.shake / np.sqrt(np.mean(bend**2) * self.axes)
        while not self.regulariser.allows(self.start.points, self.moved(self.start.points, bend)):
            bend *= 0.8
        return self.moved(self.start.points, bend)
