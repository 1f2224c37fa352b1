"""Rigid alignment of shapes with no known correspondence."""

import itertools

import numpy as np
from scipy.linalg import orthogonal_procrustes
from scipy.spatial import KDTree

SAMPLE = 400
ITERATIONS = 25


def aligned(points: np.ndarray, reference: np.ndarray, reflections: bool = False) -> np.ndarray:
    """`points` `(N, D)`, turned and shifted to lie nearest to `reference` `(M, D)`.

    Iterative closest points, both ways, starts from the pose given and from every way to pair the
    two shapes' principal axes. With `reflections`, mirror images count too.
    """
    moving, fixed = (
        np.asarray(part[:: -(-len(part) // SAMPLE)], float) for part in (points, reference)
    )
    trees, identity = (KDTree(moving), KDTree(fixed)), np.eye(moving.shape[1])
    own, other = (np.linalg.eigh(np.cov(part.T))[1] for part in (moving, fixed))
    starts = [identity] + [
        own @ (np.array(order) * signs) @ other.T
        for order in itertools.permutations(identity)
        for signs in itertools.product((1, -1), repeat=len(identity))
    ]

    def refined(turn: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        shift = fixed.mean(axis=0) - moving.mean(axis=0) @ turn
        for _ in range(ITERATIONS):
            sources = np.vstack([moving, moving[trees[0].query((fixed - shift) @ turn.T)[1]]])
            targets = np.vstack([fixed[trees[1].query(moving @ turn + shift)[1]], fixed])
            found = orthogonal_procrustes(sources - sources.mean(axis=0), targets)[0]
            turn = found if np.linalg.det(found @ turn) > 0 else turn
            shift = (targets - sources @ turn).mean(axis=0)
        return float(np.mean((sources @ turn + shift - targets) ** 2)), turn, shift

    allowed = (start for start in starts if reflections or np.linalg.det(start) > 0)
    _, turn, shift = min(map(refined, allowed), key=lambda found: found[0])
    return points @ turn + shift
