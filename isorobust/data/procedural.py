"""Shapes of ModelNet40 classes, made from boxes and surfaces of revolution, for use offline."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from isorobust.data import catalog
from isorobust.data.dataset import Dataset
from isorobust.geometry.sampling import sample_surface, to_unit_sphere

# A part is an array of triangles, (F, 3, 3). `vary(a)` is a random length near a.
Vary = Callable[[float], float]
Range = tuple[float, float]


def built_in_shapes(count: int = 16, points: int = 1024, seed: int = 0) -> Dataset:
    """Clouds of furniture and household objects, z up, on the unit sphere.

    The classes take turns, and labels are ModelNet40's. Proportions vary from shape to shape, and
    each class faces the way it does in ModelNet40.

    >>> shapes = built_in_shapes(3, points=64)
    >>> shapes.clouds.shape, [shapes.class_names[label] for label in shapes.labels]
    ((3, 64, 3), ['chair', 'table', 'bottle'])
    """
    kinds = [list(_MAKERS)[index % len(_MAKERS)] for index in range(count)]
    clouds = np.empty((count, points, 3), np.float32)
    for index, kind in enumerate(kinds):
        rng = np.random.default_rng([seed, index])
        parts = _MAKERS[kind](functools.partial(_near, rng))
        vertices = np.concatenate(parts).reshape(-1, 3)
        faces = np.arange(len(vertices)).reshape(-1, 3)
        clouds[index] = to_unit_sphere(sample_surface(vertices, faces, points, rng))
    labels = np.array([catalog.MODELNET40.index(kind) for kind in kinds], np.int64)
    names = tuple(f"{kind}_{index}" for index, kind in enumerate(kinds))
    return Dataset(clouds, labels, catalog.MODELNET40, "z", names)


def _near(rng: np.random.Generator, length: float) -> float:
    return length * rng.uniform(0.85, 1.15)


def _sheet(grid: np.ndarray) -> np.ndarray:
    """Triangles between the points of a grid `(rows, columns, 3)`."""
    a, b, c, d = grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]
    return np.stack([a, b, c, a, c, d], axis=2).reshape(-1, 3, 3)


def _lathe(profile: Sequence[tuple[float, float]], sides: int = 32) -> np.ndarray:
    """The surface that a line of (radius, height) pairs sweeps about z."""
    radius, height = np.array(profile).T[..., None]
    turn = np.linspace(0, 2 * np.pi, sides + 1) + np.pi / sides
    return _sheet(
        np.stack(np.broadcast_arrays(radius * np.cos(turn), radius * np.sin(turn), height), -1)
    )


def _box(x: Range, y: Range, z: Range) -> np.ndarray:
    cube = _lathe([(0, 0), (0.5**0.5, 0), (0.5**0.5, 1), (0, 1)], sides=4) + np.array([0.5, 0.5, 0])
    low, high = np.array([x, y, z]).T
    return low + cube * (high - low)


def _legs(x: float, y: float, height: float, width: float) -> list[np.ndarray]:
    return [
        _box((i * x, i * (x - width)), (j * y, j * (y - width)), (0, height))
        for i in (-1, 1)
        for j in (-1, 1)
    ]


def _chair(vary: Vary) -> list[np.ndarray]:
    x, y, seat, thick = vary(0.23), vary(0.23), vary(0.45), vary(0.04)
    return [
        _box((-x, x), (-y, y), (seat - thick, seat)),
        _box((-x, x), (y - thick, y), (seat, seat + vary(0.45))),
        *_legs(x, y, seat, thick),
    ]


def _table(vary: Vary) -> list[np.ndarray]:
    x, y, top = vary(0.45), vary(0.75), vary(0.7)
    return [_box((-x, x), (-y, y), (top, top + 0.04)), *_legs(0.9 * x, 0.92 * y, top, vary(0.06))]


def _bottle(vary: Vary) -> list[np.ndarray]:
    body, neck, shoulder = vary(0.14), vary(0.05), vary(0.58)
    return [
        _lathe([(0, 0), (body, 0), (body, shoulder), (neck, shoulder + 0.14), (neck, 1), (0, 1)])
    ]


def _cone(vary: Vary) -> list[np.ndarray]:
    radius = vary(0.4)
    return [_lathe([(0, 0), (radius, 0), (0.02, vary(1.0))])]


def _bowl(vary: Vary) -> list[np.ndarray]:
    depth, angles = vary(0.85), np.linspace(0.4, np.pi / 2, 8)
    wall = [(np.sin(angle), depth * (1 - np.cos(angle))) for angle in angles]
    return [_lathe([(0, wall[0][1]), *wall])]


def _vase(vary: Vary) -> list[np.ndarray]:
    radii = [0, vary(0.15), vary(0.28), vary(0.31), vary(0.22), vary(0.12), vary(0.19)]
    return [_lathe(list(zip(radii, [0, 0, 0.2, 0.42, 0.65, 0.82, 1], strict=True)))]


def _lamp(vary: Vary) -> list[np.ndarray]:
    base, shade = vary(0.16), vary(0.66)
    return [
        _lathe([(0, 0), (base, 0), (base, 0.03), (0.02, 0.05), (0.02, shade + 0.1)]),
        _lathe([(vary(0.26), shade), (vary(0.13), 1)]),
    ]


def _bookshelf(vary: Vary) -> list[np.ndarray]:
    x, y, top = vary(0.45), vary(0.15), vary(1.7)
    sides = [_box((i * x, i * (x - 0.02)), (-y, y), (0, top)) for i in (-1, 1)]
    shelves = [_box((-x, x), (-y, y), (z, z + 0.02)) for z in np.linspace(0, top, 6)]
    return [*sides, *shelves, _box((-x, x), (y - 0.01, y), (0, top))]


def _sofa(vary: Vary) -> list[np.ndarray]:
    x, y, seat, arm = vary(0.45), vary(1.0), vary(0.42), vary(0.22)
    arms = [_box((-x, x), (i * y, i * (y - arm)), (0, seat + 0.2)) for i in (-1, 1)]
    back = _box((x - 0.25, x), (-y, y), (0, seat + vary(0.42)))
    return [_box((-x, x), (-y, y), (0, seat)), back, *arms]


def _bed(vary: Vary) -> list[np.ndarray]:
    x, y, top = vary(0.75), vary(1.05), vary(0.5)
    return [
        _box((-x, x), (-y, y), (0.15, top)),
        _box((-x, x), (y, y + 0.06), (0, vary(1.05))),
        _box((-0.8 * x, 0.8 * x), (y - 0.4, y - 0.05), (top, top + 0.12)),
    ]


_MAKERS = {
    maker.__name__.lstrip("_"): maker
    for maker in (_chair, _table, _bottle, _cone, _bowl, _vase, _lamp, _bookshelf, _sofa, _bed)
}
