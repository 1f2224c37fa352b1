"""What chooses among the many shapes that share a spectrum. All are for a start of unit area."""

import abc

import numpy as np

from isorobust.geometry import meshes
from isorobust.spectral.laplacian import Laplacian
from isorobust.spectral.moves import Moves, free_moves, solved_moves
from isorobust.spectral.surface import fixed_width_rows

# Weights beside half the mean squared error of log λ.
PERIMETER, BENDING, DISTORTION = 3e-5, 3e-6, 3e-6
ROUGHNESS, VOLUME = 3.3e-3, 0.3
# A displacement's roughness is r = |(Δ + LOCALITY)·V|. Past KNEE its cost grows as r, but for a
# small share that stays quadratic. So one large bump is cheaper than ripples everywhere.
LOCALITY, KNEE, QUADRATIC = 100.0, 0.3, 0.05


class Regulariser(abc.ABC):
    """A penalty on the nodes' positions `(nodes, 3)`."""

    # About its second derivative, in the coefficients of `moves`.
    curvature = 0.0
    # How far a random start is bent, as a root mean square.
    shake: float

    @abc.abstractmethod
    def __call__(self, points: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and the gradient."""

    @abc.abstractmethod
    def allows(self, before: np.ndarray, after: np.ndarray) -> bool:
        """Whether a step leaves every triangle much of its area."""

    def moves(self, operator: Laplacian) -> Moves:
        """Those that suit a step from this shape."""
        return free_moves(operator)


class Spatial(Regulariser):
    """The roughness of the displacement, less the volume, which prefers a bump to its dent."""

    shake = 0.02

    def __init__(self, start: Laplacian, smoothness: float, volume: float) -> None:
        self.start, self.curvature = start, ROUGHNESS * smoothness
        self.triangles = triangles = start.surface.triangles
        turns = np.sign(triangles[:, meshes.HEADS] - triangles[:, meshes.TAILS])
        is_closed = not np.bincount(start.surface.facing.ravel(), turns.ravel()).any()
        self.reward = VOLUME * volume * is_closed * np.sign(meshes.volume(start.points, triangles))
        self._solve = start.factor(LOCALITY).solve

    def __call__(self, points: np.ndarray) -> tuple[float, np.ndarray]:
        start, (rough, squares, firmness) = self.start, self._roughness(points)
        costs = squares / (1 + np.sqrt(1 + squares / KNEE**2)) + QUADRATIC * squares / 2
        rough *= self.curvature * firmness[:, None]
        gradient = start.stiffness @ rough + LOCALITY * start.mass[:, None] * rough
        outward = start.surface.corner_sums.T @ meshes.area_vectors(points, self.triangles) / 3
        value = self.curvature * start.mass @ costs - self.reward * np.vdot(points, outward) / 3
        return value, gradient - self.reward * outward

    def allows(self, before: np.ndarray, after: np.ndarray) -> bool:
        old, new = (meshes.area_vectors(points, self.triangles) for points in (before, after))
        sizes = np.sum(old * old, axis=1)
        # Slivers would forbid every step.
        return bool((np.sum(old * new, axis=1) >= sizes / 3)[sizes > sizes.mean() / 100].all())

    def moves(self, operator: Laplacian) -> Moves:
        return solved_moves(self._solve, self.start.mass / self._roughness(operator.points)[2])

    def _roughness(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each node (Δ + LOCALITY)·V, r², and the cost's slope over r."""
        moved = points - self.start.points
        rough = self.start.stiffness @ moved / self.start.mass[:, None] + LOCALITY * moved
        squares = np.sum(rough**2, axis=1)
        return rough, squares, (1 + squares / KNEE**2) ** -0.5 + QUADRATIC


class Planar(Regulariser):
    """The border's length and bending, and the triangles' distortion, for a mesh in the xy plane.

    In complex numbers each triangle's map is z ↦ pz + q·conj(z). It has flipped once |q| > |p|, and
    the symmetric Dirichlet energy grows without bound before that.
    """

    shake = 0.1

    def __init__(self, start: Laplacian, smoothness: float) -> None:
        self.weight = smoothness
        areas = meshes.area_vectors(start.points, start.surface.triangles)[:, 2]
        oriented = np.where(areas[:, None] < 0, *(start.surface.triangles[:, ::s] for s in (-1, 1)))
        self.heads, self.tails = meshes.border(oriented).T
        leaving = np.zeros(len(start.points), int)
        leaving[self.heads] = np.arange(len(self.heads))
        self.following = leaving[self.tails]

        triangles, self.areas = (each[np.abs(areas) > 1e-12] for each in (oriented, np.abs(areas)))
        corners = _complex(start.points)[triangles]
        sides = corners[:, meshes.TAILS] - corners[:, meshes.HEADS]
        shares = sides / (corners.conj() * sides).sum(axis=1, keepdims=True)
        self.maps = [fixed_width_rows(triangles, s, len(leaving)) for s in (shares.conj(), shares)]

    def __call__(self, points: np.ndarray) -> tuple[float, np.ndarray]:
        places = _complex(points)
        (first, to_first), (second, to_second) = self._border(places), self._distortion(places)
        gradient = self.weight * (to_first + to_second)
        return self.weight * (first + second), np.c_[gradient.real, gradient.imag, 0 * points[:, 2]]

    def allows(self, before: np.ndarray, after: np.ndarray) -> bool:
        old, new = (
            np.subtract(*(np.abs(part @ _complex(points)) ** 2 for part in self.maps))
            for points in (before, after)
        )
        return bool((new > old / 3).all())

    def _border(self, places: np.ndarray) -> tuple[float, np.ndarray]:
        sides = places[self.tails] - places[self.heads]
        lengths = np.abs(sides)
        along, stiffness = sides / lengths, BENDING * len(sides) / 100
        turns = along[self.following] - along
        to_along = -2 * stiffness * turns
        np.add.at(to_along, self.following, 2 * stiffness * turns)
        to_sides = PERIMETER * along + 1j * along * (to_along / along).imag / lengths
        gradient = np.zeros_like(places)
        np.add.at(gradient, np.r_[self.tails, self.heads], np.r_[to_sides, -to_sides])
        return PERIMETER * lengths.sum() + stiffness * np.vdot(turns, turns).real, gradient

    def _distortion(self, places: np.ndarray) -> tuple[float, np.ndarray]:
        p, q = (part @ places for part in self.maps)
        size, growth = abs(p) ** 2 + abs(q) ** 2, abs(p) ** 2 - abs(q) ** 2
        weights = 2 * DISTORTION * self.areas
        to_size, to_growth = weights * (1 + growth**-2), -2 * weights * size / growth**3
        pulls = p.conj() * (to_size + to_growth), q.conj() * (to_size - to_growth)
        gradient = 2 * (pulls[0] @ self.maps[0] + pulls[1] @ self.maps[1]).conj()
        return size @ to_size, gradient


def _complex(points: np.ndarray) -> np.ndarray:
    return points[:, 0] + 1j * points[:, 1]
