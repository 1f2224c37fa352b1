"""Eigenbases that are kept, since finding one costs as much as several steps of an attack."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from isorobust import storage
from isorobust.spectral.laplacian import Laplacian
from isorobust.spectral.parallel import on_all_cores
from isorobust.spectral.spectra import eigenbasis, laplacian_of

Arrays = Sequence[np.ndarray]
# For finite differences, over the square root of the area.
NUDGE = 1e-6


class Bases:
    """Finds each shape's eigenbasis once, on all cores, and knows the shape again by its values.

    Args:
        max_bytes: Once it holds this much, further bases are found anew each time. The default
            is enough for 4,800 shapes of 1,024 points at a bandwidth of 40.
    """

    def __init__(self, max_bytes: int = 2**30) -> None:
        self.max_bytes = max_bytes
        self._kept: dict[tuple[Any, ...], np.ndarray] = {}
        self._bytes = 0

    def __len__(self) -> int:
        return sum(kind == "vectors" for kind, *_ in self._kept)

    def vectors(self, shapes: Arrays, faces: Arrays | None, k: int) -> list[np.ndarray]:
        """Φ `(N, k)` for each shape, from the constant on."""

        def find(row: int) -> np.ndarray:
            return eigenbasis(shapes[row], faces and faces[row], k, constant=True).vectors

        return self._remembered("vectors", find, shapes, faces, k)

    def curvature_costs(self, shapes: Arrays, faces: Arrays | None, k: int) -> list[np.ndarray]:
        """G `(3k, 3k)` for each shape: vᵀ·G·v grows as the squared change of curvature by Φ·v."""
        bases = self.vectors(shapes, faces, k)

        def find(row: int) -> np.ndarray:
            return _curvature_costs(laplacian_of(shapes[row], faces and faces[row]), bases[row])

        return self._remembered("costs", find, shapes, faces, k)

    def _remembered(
        self, kind: str, find: Callable[[int], np.ndarray], shapes: Arrays, faces: Any, k: int
    ) -> list[np.ndarray]:
        parts = zip(shapes, faces, strict=True) if faces else zip(shapes, strict=True)
        keys = [(kind, storage.fingerprint(each), k) for each in parts]
        missing = {key: row for row, key in enumerate(keys) if key not in self._kept}
        found = on_all_cores(lambda row: find(row).astype(np.float32), missing.values())
        new = dict(zip(missing, found, strict=True))
        for key, array in new.items():
            if self._bytes + array.nbytes <= self.max_bytes:
                self._kept[key], self._bytes = array, self._bytes + array.nbytes
        return [new[key] if key in new else self._kept[key] for key in keys]


def _curvature_costs(operator: Laplacian, basis: np.ndarray) -> np.ndarray:
    surface, before, area = operator.surface, operator.curvature(), operator.mass.sum()
    nudges = NUDGE * area * (surface.gather @ basis.astype(float)).T
    moves = (np.outer(function, axis) for function in nudges for axis in np.eye(3))
    changes = (
        np.array([Laplacian(surface, operator.points + m).curvature() for m in moves]) - before
    )
    # Curvature distortion adds up sizes, not squares, so a touchy sliver must not count double.
    weights = operator.mass / (np.linalg.norm(changes, axis=0) + 1e-300)
    return (changes * weights) @ changes.T / np.sqrt(area)
