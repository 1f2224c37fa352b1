"""The default solver of `isospectralize`. There are few eigenvalues, so each step is a k×k solve.

It minimises ½·Σ wᵢ·log²(λᵢ/μᵢ) + d·regulariser, with steps damped in a smooth norm.
"""

import numpy as np

from isorobust.spectral.problem import Estimate, Problem

# While the shape forms, the eigenvalues join one by one, since the low ones decide the outline.
ROUND_STEPS, JOINING_STEPS, FIRST_VALUES = 9, 14, 6
# Afterwards d falls by this factor for this many steps, and then to 0.
RELEASE, RELEASE_STEPS = 0.6, 10
TRIES = 12


class LevenbergMarquardt:
    """One search, from the nodes at `points`."""

    def __init__(self, problem: Problem, points: np.ndarray) -> None:
        self.problem, self.estimate = problem, problem.at(points)
        self._damping, self._formed = 0.0, 0

    def form(self) -> float:
        """A round under the whole regulariser. Returns the objective, to compare starts by."""
        ranks = np.arange(1, len(self.problem.target) + 1)
        for _ in range(ROUND_STEPS):
            joined = FIRST_VALUES + max(len(ranks) - FIRST_VALUES, 0) * self._formed / JOINING_STEPS
            weights = (ranks <= np.ceil(joined)) / ranks / np.sum(1 / ranks)
            self._step(weights, 1.0)
            self._formed += 1
        return self._objective(self.estimate, weights, 1.0)

    def finish(self, tolerance: float, max_iter: int) -> Estimate:
        """Lets go of the regulariser until every eigenvalue is within `tolerance`."""
        count = len(self.problem.target)
        for step in range(1, max_iter + 1):
            if self.estimate.history[-1] <= tolerance:
                break
            if step == RELEASE_STEPS + 1:
                self._damping = 0.0  # Steps are measured in another way from here on.
            share = RELEASE**step * (step <= RELEASE_STEPS)
            if not self._step(np.full(count, 1 / count), share) and not share:
                break
        return self.estimate

    def _objective(self, estimate: Estimate, weights: np.ndarray, share: float) -> float:
        misses = np.log(estimate.values / self.problem.target)
        return weights @ misses**2 / 2 + share * estimate.penalty

    def _step(self, weights: np.ndarray, share: float) -> bool:
        """Returns whether it found a better shape."""
        problem, now, roots = self.problem, self.estimate, np.sqrt(weights)
        points, moves = now.operator.points, problem.moves(now.operator, share > 0)
        jacobian = now.operator.jacobian(now.values, now.vectors) * (roots / now.values)
        slopes = np.dstack([jacobian, share * now.penalty_gradient])[:, : problem.axes]
        slopes = moves.transposed(slopes.reshape(len(points), -1)).reshape(-1, len(weights) + 1)
        jacobian, pull = slopes[:, :-1], slopes[:, -1]
        gram, misses = slopes.T @ slopes, roots * np.log(now.values / problem.target)
        objective = self._objective(now, weights, share)
        curvature = share * problem.regulariser.curvature
        initial = self._damping = self._damping or np.trace(gram[:-1, :-1]) / 3

        for _ in range(TRIES):
            damping = self._damping + curvature
            matrix = gram[:-1, :-1] + damping * np.eye(len(weights))
            left = np.linalg.solve(matrix, misses - gram[:-1, -1] / damping)
            step = -(jacobian @ left + pull / damping)
            trial = problem.moved(points, moves.expand(step.reshape(-1, problem.axes)))
            if not problem.regulariser.allows(points, trial):
                self._damping *= 2
                continue
            expected = np.sum(misses**2 - (damping * left) ** 2) / 2
            expected -= (pull + curvature * step / 2) @ step
            if expected <= 1e-9 * abs(objective):
                break
            estimate = problem.at(trial, now)
            gain = (objective - self._objective(estimate, weights, share)) / expected
            self._damping *= 0.3 if gain > 0.6 else 1 if gain > 0.25 else 2 if gain > 0 else 4
            if gain > 0:
                self.estimate = estimate
                return True
        self._damping = initial
        return False
