"""A family of four-legged meshes that share their faces, with identity and pose kept apart."""

import dataclasses
import functools
import itertools

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from isorobust.geometry import meshes

IDENTITY = ("length", "width", "height", "leg length", "leg thickness", "neck", "tail")
POSE = ("front stride", "hind stride", "neck bend", "tail bend")
SPECIES = {
    "horse": (1.0, 0.42, 0.38, 0.6, 0.8, 0.5, 0.45),
    "giraffe": (0.75, 0.36, 0.34, 0.75, 0.7, 0.95, 0.3),
    "dachshund": (1.15, 0.36, 0.3, 0.28, 0.85, 0.32, 0.4),
    "hippo": (1.05, 0.66, 0.58, 0.3, 0.95, 0.25, 0.2),
    "lizard": (0.85, 0.45, 0.2, 0.26, 0.7, 0.3, 0.95),
}
# The standard deviation of the logarithm of each length, within a species.
VARIATION = 0.12

# The template is made of unit cubes. Each limb has a root on the body, a direction, a length in
# cubes, and the direction towards which it bends. x is forward and z up.
BODY = np.array([5, 3, 2])
DOWN, UP, FORWARD, BACK = np.array([(0, 0, -1), (0, 0, 1), (1, 0, 0), (-1, 0, 0)])
LIMBS = (
    ((4.5, 0.5, 0), DOWN, 3, FORWARD),
    ((4.5, 2.5, 0), DOWN, 3, BACK),
    ((0.5, 0.5, 0), DOWN, 3, BACK),
    ((0.5, 2.5, 0), DOWN, 3, FORWARD),
    ((4.5, 1.5, 2), UP, 4, FORWARD),
    ((0, 1.5, 1.5), BACK, 3, DOWN),
)


@dataclasses.dataclass(frozen=True, eq=False)
class Animals:
    """Meshes of `built_in_animals`.

    Attributes:
        vertices: `(B, N, 3)` in float32, z up, about 1.5 long.
        faces: `(F, 3)`, closed and shared by all.
        labels: `(B,)`, indices of `class_names`.
        identity: `(B, 7)`, the lengths that `IDENTITY` names.
        pose: `(B, 4)`, the bends that `POSE` names, from 0 to 1.
    """

    vertices: np.ndarray
    faces: np.ndarray
    labels: np.ndarray
    identity: np.ndarray
    pose: np.ndarray
    class_names: tuple[str, ...] = tuple(SPECIES)


def built_in_animals(count: int = 20, resolution: int = 2, seed: int = 0) -> Animals:
    """Animals of five species in turn, each with an identity and a pose of its own.

    >>> built_in_animals(3).vertices.shape
    (3, 554, 3)
    """
    generators = [np.random.default_rng([seed, index]) for index in range(count)]
    labels = np.arange(count) % len(SPECIES)
    noise = np.reshape([rng.normal(0, VARIATION, 7) for rng in generators], (count, 7))
    identity = np.array(list(SPECIES.values()))[labels] * np.exp(noise)
    pose = np.reshape([rng.random(4) for rng in generators], (count, 4))
    return Animals(*animal(identity, pose, resolution), labels, identity, pose)


def animal(
    identity: ArrayLike, pose: ArrayLike, resolution: int = 2
) -> tuple[np.ndarray, np.ndarray]:
    """Vertices `(..., N, 3)` and faces, for identities `(..., 7)` and poses `(..., 4)`.

    N is 138·`resolution`² + 2.
    """
    lattice, faces, smoothing = _template(resolution)
    identity, pose = np.asarray(identity, float), np.asarray(pose, float)
    cube = identity[..., None, :3] / BODY
    legs, stout, neck, tail = np.moveaxis(identity[..., 3:, None, None], -3, 0)
    front, hind, nod, droop = np.moveaxis(pose[..., None, None], -3, 0)
    lengths = (legs, legs, legs, legs, neck, tail)
    tapers = (stout, stout, stout, stout, 1.2, 0.5)
    bends = (0.8 * front, 0.5 * front, 0.8 * hind, 0.5 * hind, 0.6 + 0.7 * nod, 1.1 * droop)

    vertices = (lattice - BODY / 2) * cube
    for (root, along, cubes, towards), length, taper, bend in zip(
        LIMBS, lengths, tapers, bends, strict=True
    ):
        out = (lattice - root) @ along
        across = lattice - root - out[:, None] * along
        limb = (out > 0) & (np.abs(across).max(axis=1) <= 0.5)
        share = out[limb, None] / cubes
        across = across[limb] * cube * (1 + (taper - 1) * np.sqrt(share))
        # The limb's axis follows an arc, and its cross sections turn with it.
        angle, inward = bend * share, across @ towards[:, None]
        chord = length * share * np.sinc(angle / (2 * np.pi))
        forward = chord * np.cos(angle / 2) - inward * np.sin(angle)
        sideways = chord * np.sin(angle / 2) + inward * (np.cos(angle) - 1)
        start = (root - BODY / 2) * cube
        vertices[..., limb, :] = start + across + forward * along + sideways * towards

    columns = np.moveaxis(vertices, -2, 0)
    smooth = (smoothing @ columns.reshape(len(lattice), -1)).reshape(columns.shape)
    return np.ascontiguousarray(np.moveaxis(smooth, 0, -2), np.float32), faces.copy()


@functools.cache
def _template(resolution: int) -> tuple[np.ndarray, np.ndarray, sparse.csr_array]:
    """The skin of the cubes, and a matrix that rounds its corners."""
    if not 1 <= resolution <= 12:
        raise ValueError(f"resolution must be from 1 to 12, not {resolution}.")
    margin = 5
    solid = np.pad(np.ones(BODY, int), margin)
    for root, along, cubes, _ in LIMBS:
        cells = margin + np.array(root) + (np.arange(cubes)[:, None] + 0.5) * along
        solid[tuple(cells.astype(int).T)] = 1
    solid = np.kron(solid, np.ones((resolution,) * 3, int))

    squares = []
    for axis, side in itertools.product(range(3), (1, -1)):
        normal, u, v = np.roll(np.eye(3, dtype=int), -axis, axis=0)
        origins = np.argwhere(np.diff(solid, axis=axis) == -side) + normal
        squares.append(origins[:, None] + np.array([0 * u, u, u + v, v])[::side])
    corners = np.concatenate(squares).reshape(-1, 3)
    firsts, places = meshes.unique_rows(corners)
    quads = places.reshape(-1, 4)

    sides = sparse.csr_array((np.ones(quads.size), (quads.ravel(), np.roll(quads, 1, 1).ravel())))
    lazy_walk = (sparse.eye_array(len(firsts)) + sides / sides.sum(axis=1)[:, None]) / 2
    smoothing = sparse.linalg.matrix_power(lazy_walk.tocsr(), resolution**2 // 2)
    faces = quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    return corners[firsts] / resolution - margin, faces, smoothing
