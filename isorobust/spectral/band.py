"""A shape that bends within its own smoothest functions, towards a relative change of spectrum."""

from typing import Any

import numpy as np

from isorobust.spectral.lanczos import lowest_modes
from isorobust.spectral.moves import SHIFT
from isorobust.spectral.problem import ROUGH_TOLERANCE
from isorobust.spectral.spectra import laplacian_of, solve

# The weight of the coefficients' squares beside the mean squared error of log λ: at first, and
# once the shape is about right. The first decides which of many deformations is taken.
FIRST_RIDGE, LAST_RIDGE = 1e-3, 3e-6
# Of the later steps towards a change, and of those that lower a margin.
DAMPING, LOWERING_DAMPING = 3e-5, 1e-4
# The longest step, as a root mean square over the square root of the area.
TRUST = 0.02
FORMING_STEPS, FITTING_STEPS, TOLERANCE = 5, 15, 0.005


class BandShape:
    """X + Φ·α, with `bandwidth` non-constant functions in Φ, and its lowest `k` eigenvalues.

    Attributes:
        vertices: `(N, 3)`, as they are now.
        clean_values: `(k,)`, the eigenvalues at α = 0.
        change: `(k,)`, log(λ / `clean_values`), from the last `solve`, which is rough.
    """

    def __init__(self, vertices: np.ndarray, faces: Any, k: int, bandwidth: int) -> None:
        self.clean = self.vertices = np.asarray(vertices, float)
        self.faces = faces
        operator = laplacian_of(self.clean, faces)
        values, vectors = solve(operator, max(k, bandwidth))
        area, self.clean_values = operator.mass.sum(), values[:k]
        # Equal coefficients cost equal bending, whatever the unit of length.
        self._reach = 1 / (values[:bandwidth] * area + SHIFT)
        self._basis = operator.surface.spread @ vectors[:, :bandwidth] * (area * self._reach)
        self._alpha = np.zeros(3 * bandwidth)
        self._linearise(operator, values[:k], vectors[:, :k])

    def goal(self, change: np.ndarray) -> np.ndarray:
        """What `change` must become. Scaled eigenvalues may pass each other, so they are sorted."""
        return np.log(np.sort(self.clean_values * np.exp(change)) / self.clean_values)

    def pull(self, gradient: np.ndarray) -> np.ndarray:
        """Carries a gradient `(N, 3)` back to α."""
        return (self._basis.T @ gradient).ravel()

    def response(self, slope: np.ndarray, change: np.ndarray) -> np.ndarray:
        """Carries a gradient on from α to the `change` that `approach` aims at."""
        along = self._jacobian @ np.linalg.solve(self._matrix(FIRST_RIDGE), slope)
        return along[np.argsort(np.argsort(self.clean_values * np.exp(change)))] / len(along)

    def approach(self, change: np.ndarray, forming: bool) -> np.ndarray:
        """Takes a Gauss-Newton step towards `change`, and returns the move of α."""
        misses, ridge = self.goal(change) - self.change, FIRST_RIDGE if forming else LAST_RIDGE
        matrix = self._matrix(FIRST_RIDGE if forming else DAMPING)
        move = np.linalg.solve(matrix, misses @ self._jacobian / len(misses) - ridge * self._alpha)
        return self._move(move)

    def lower(self, slope: np.ndarray, excess: float) -> None:
        """Lowers `slope`·α by `excess`, in the way that changes the spectrum least."""
        if excess > 0 and slope.any():
            cheapest = np.linalg.solve(self._matrix(LOWERING_DAMPING), slope)
            self._move(-cheapest * excess / (slope @ cheapest))

    def solve(self) -> None:
        """Brings `change` and its derivative up to date with the moves so far."""
        operator = laplacian_of(self.vertices, self.faces)
        self._linearise(operator, *lowest_modes(operator, len(self.change), ROUGH_TOLERANCE))

    def deformed(self, change: np.ndarray) -> np.ndarray:
        """The vertices after a whole search for this change."""
        for step in range(FORMING_STEPS + FITTING_STEPS):
            self.approach(change, forming=step < FORMING_STEPS)
            self.solve()
            if step >= FORMING_STEPS and np.abs(self.goal(change) - self.change).max() < TOLERANCE:
                break
        return self.vertices

    def _move(self, move: np.ndarray) -> np.ndarray:
        """As much of `move` as the linear model can be trusted for."""
        size = np.linalg.norm(self._reach[:, None] * move.reshape(-1, 3))
        move = move / max(1.0, float(size) / TRUST)
        self._alpha = self._alpha + move
        self.vertices = self.clean + self._basis @ self._alpha.reshape(-1, 3)
        return move

    def _matrix(self, ridge: float) -> np.ndarray:
        jacobian = self._jacobian
        return jacobian.T @ jacobian / len(jacobian) + ridge * np.eye(len(self._alpha))

    def _linearise(self, operator: Any, values: np.ndarray, vectors: np.ndarray) -> None:
        on_nodes = (operator.jacobian(values, vectors) / values).reshape(len(vectors), -1)
        self._jacobian = (
            ((operator.surface.gather @ self._basis).T @ on_nodes).reshape(-1, len(values)).T
        )
        self.change = np.log(values / self.clean_values)
