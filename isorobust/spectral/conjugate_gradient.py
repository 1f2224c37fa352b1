"""The published solver of `isospectralize`, for any loss: SciPy's nonlinear conjugate gradient."""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from isorobust.spectral.problem import Estimate, Problem

# From eigenvalues and nodes to a value, and its gradients for both.
Loss = Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray, np.ndarray]]
ROUND_STEPS, STAGE_STEPS = 10, 40
# After each stage, the regulariser's weight falls by this factor.
RELEASE = 0.1


class ConjugateGradient:
    """One search, from the nodes at `points`. Without a `loss`, it is ½·mean(((λ − μ)/μ)²)."""

    def __init__(self, problem: Problem, points: np.ndarray, loss: Loss | None = None) -> None:
        self.problem, self.estimate, self.loss = problem, problem.at(points), loss

    def form(self) -> float:
        """A round under the whole regulariser. Returns the objective, to compare starts by."""
        return self._stage(1.0, ROUND_STEPS)

    def finish(self, tolerance: float, max_iter: int) -> Estimate:
        """Lets go of the regulariser until every eigenvalue is within `tolerance`."""
        for stage, spent in enumerate(range(0, max_iter, STAGE_STEPS), 1):
            # Near the target, a loss of the user's may still have far to go.
            if self.loss is None and self.estimate.history[-1] <= tolerance:
                break
            self._stage(RELEASE**stage, min(STAGE_STEPS, max_iter - spent))
        return self.estimate

    def _objective(self, estimate: Estimate, share: float) -> tuple[float, np.ndarray]:
        operator, values, target = estimate.operator, estimate.values, self.problem.target
        misses = values / target - 1
        own = np.mean(misses**2) / 2, misses / target / len(target), 0.0
        value, to_values, to_points = self.loss(values, operator.points) if self.loss else own
        gradient = operator.gradient(values, estimate.vectors, to_values) + to_points
        return value + share * estimate.penalty, gradient + share * estimate.penalty_gradient

    def _stage(self, share: float, steps: int) -> float:
        problem, origin = self.problem, self.estimate.operator.points
        moves = problem.moves(self.estimate.operator)
        first, gradient = self._objective(self.estimate, share)
        lowest, zeros = first, 0 * moves.transposed(gradient[:, : problem.axes])

        def objective(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal lowest
            points = problem.moved(origin, moves.expand(coefficients.reshape(zeros.shape)))
            if not problem.regulariser.allows(self.estimate.operator.points, points):
                return first + abs(first), zeros.ravel()
            estimate = problem.at(points, self.estimate)
            value, gradient = self._objective(estimate, share)
            if value < lowest:
                lowest, self.estimate = value, estimate
            return value, moves.transposed(gradient[:, : problem.axes]).ravel()

        options = {"maxiter": steps, "gtol": 0}
        optimize.minimize(objective, zeros.ravel(), jac=True, method="CG", options=options)
        return lowest
