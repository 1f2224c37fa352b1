"""The lowest non-zero eigenpairs of a Laplacian, by block Lanczos on its shifted inverse.

A single Lanczos vector sees one copy of a repeated eigenvalue, and symmetric shapes are full of
those. A block of b sees up to b copies, so wherever b turn up, the block doubles.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse

from isorobust.spectral.laplacian import Laplacian

BLOCK = 4
# Of each pair's residual. The error of an eigenvalue is about its square.
TOLERANCE = 1e-4
Operator = Callable[[np.ndarray], np.ndarray]


def lowest_modes(
    laplacian: Laplacian, count: int, tolerance: float = TOLERANCE
) -> tuple[np.ndarray, np.ndarray]:
    """Values `(count,)`, ascending, and vectors `(nodes, count)`, orthonormal under the mass."""
    mass, parts = laplacian.mass, laplacian.surface.components
    size, available = len(mass), len(mass) - parts.max() - 1
    if count > available:
        raise ValueError(
            f"This shape has only {available} non-zero eigenvalues, and {count} were asked for: it "
            f"has {size} distinct vertices in {parts.max() + 1} connected part(s). Subdivide it."
        )
    # By Weyl's law eigenvalues lie 4π/area apart, so this shift suits any unit of length.
    shift, root = 4 * np.pi / mass.sum(), np.sqrt(mass)
    solve = laplacian.factor(shift).solve
    entries = root / np.sqrt(np.bincount(parts, mass))[parts]
    constants = sparse.csr_array((entries, (parts, np.arange(size))))

    def inverse(rows: np.ndarray) -> np.ndarray:
        images = solve((rows * root).T).T * root * shift
        return images - (constants @ images.T)[parts].T * entries

    block = BLOCK
    while True:
        inverses, rows = _largest(inverse, size, count, block, tolerance)
        apart = np.flatnonzero(np.diff(np.log(inverses)) < -10 * TOLERANCE)
        # Further copies of the last value would change nothing.
        if np.diff(apart, prepend=-1).max(initial=0) < block:
            break
        block *= 2
    vectors = (rows / root).T
    # Rayleigh's quotient, since slivers cost the factorisation digits.
    values = np.einsum("nk,nk->k", vectors, laplacian.stiffness @ vectors)
    order = np.argsort(values)
    return values[order], vectors[:, order]


def _largest(
    operator: Operator, size: int, count: int, block: int, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues of a symmetric operator on rows, descending, and their rows."""
    end = _whole_blocks(2.2 * count + 8 * block, block)
    basis = _orthonormal(np.random.default_rng(0).standard_normal((block, size)))
    projected, start = np.zeros((0, 0)), 0
    while end + block < 0.75 * size:
        basis = np.concatenate([basis, np.empty((end - start, size))])
        projected = np.pad(projected, (0, end + block - len(projected)))
        for stop in range(start + block, end + 1, block):
            images = operator(basis[stop - block : stop])
            recent, known = basis[max(stop - 2 * block, 0) : stop], basis[:stop]
            new = _orthonormal(images - images @ recent.T @ recent)
            basis[stop : stop + block] = _orthonormal(new - new @ known.T @ known)
            below = slice(stop - block, stop + block)
            projected[below, stop - block : stop] = basis[below] @ images.T
        values, mixtures = _top(projected[:end, :end], count)
        residuals = np.linalg.norm(projected[end:, :end] @ mixtures, axis=0)
        if (residuals <= tolerance * values).all():
            return values, mixtures.T @ basis[:end]
        start, end = end, _whole_blocks(1.12 * end, block)
    # The basis would hold most of the space anyway.
    values, vectors = _top(operator(np.eye(size)), count)
    return values, vectors.T


def _top(lower: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(lower)
    return values[: -count - 1 : -1], np.ascontiguousarray(vectors[:, : -count - 1 : -1])


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    factors, scales, *_ = linalg.lapack.dgeqrf(rows.T, overwrite_a=True)
    return linalg.lapack.dorgqr(factors, scales, overwrite_a=True)[0].T


def _whole_blocks(size: float, block: int) -> int:
    return block * int(np.ceil(size / block))
