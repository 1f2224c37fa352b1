"""Linear maps from coefficients to displacements, under which short means smooth."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from isorobust.spectral.laplacian import Laplacian

# On a shape of unit area, a displacement V is as long as (Δ + SHIFT)·V.
SHIFT = 10.0


class Moves(NamedTuple):
    """`expand` takes coefficients `(M, W)` to the nodes, and `transposed` a gradient back."""

    expand: Callable[[np.ndarray], np.ndarray]
    transposed: Callable[[np.ndarray], np.ndarray]


def free_moves(operator: Laplacian) -> Moves:
    return solved_moves(operator.factor(SHIFT).solve, operator.mass)


def solved_moves(solve: Callable[[np.ndarray], np.ndarray], freedom: np.ndarray) -> Moves:
    """For a symmetric `solve`, and a positive number for each node."""
    root = np.sqrt(freedom)[:, None]
    return Moves(lambda weights: solve(root * weights), lambda pull: root * solve(pull))


def band_moves(values: np.ndarray, vectors: np.ndarray) -> Moves:
    band = vectors / (values + SHIFT)
    return Moves(band.__matmul__, band.T.__matmul__)
