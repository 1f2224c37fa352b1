"""Thompson sampling's belief about which angles fool a model."""

import dataclasses
from typing import Self

import numpy as np

from isorobust import storage

VERSION = 1


@dataclasses.dataclass(eq=False)
class Posterior:
    """A Beta distribution over the chance of success, for each cell of a box of angles.

    The box has an axis for each angle: θx, θy and θz for rotations, the azimuth and polar angle of
    the normal for reflections, and all five for both.

    Attributes:
        bounds: `(axes, 2)`, the least and greatest value of each angle.
        alpha: One plus the successes in each cell.
        beta: One plus the failures in each cell.
    """

    bounds: np.ndarray
    alpha: np.ndarray
    beta: np.ndarray

    @classmethod
    def uniform(cls, bounds: np.ndarray, cells: int) -> Self:
        """The belief before any attempt. An angle that cannot vary has a single cell."""
        shape = np.where(bounds[:, 0] < bounds[:, 1], cells, 1)
        return cls(bounds, np.ones(shape), np.ones(shape))

    @property
    def mean(self) -> np.ndarray:
        """The expected chance of success in each cell."""
        return self.alpha / (self.alpha + self.beta)

    @property
    def attempts(self) -> int:
        """How many attempts it has learnt from."""
        return int((self.alpha + self.beta - 2).sum())

    def heat_map(self, first: int, second: int) -> np.ndarray:
        """`mean` over two axes, in this order, averaged along the others: the paper's Figure 2."""
        moved = np.moveaxis(self.mean, (first, second), (0, 1))
        return moved.reshape(*moved.shape[:2], -1).mean(axis=2)

    def sample(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Thompson draws: flat cell indices `(count,)`, and angles uniform within those cells."""
        chances = rng.beta(self.alpha.ravel(), self.beta.ravel(), (count, self.alpha.size))
        cells = chances.argmax(axis=1)
        corners = np.column_stack(np.unravel_index(cells, self.alpha.shape))
        shares = (corners + rng.random(corners.shape)) / self.alpha.shape
        low, high = self.bounds.T
        return cells, low + shares * (high - low)

    def update(self, cells: np.ndarray, fooled: np.ndarray) -> None:
        """Counts the outcome of an attempt in each of the flat cell indices."""
        index = np.unravel_index(cells, self.alpha.shape)
        np.add.at(self.alpha, index, fooled)
        np.add.at(self.beta, index, ~fooled)

    def has_cells_of(self, other: "Posterior") -> bool:
        """Whether both divide the same box in the same way."""
        return self.alpha.shape == other.alpha.shape and np.allclose(self.bounds, other.bounds)

    def save(self, path: storage.PathLike) -> None:
        """Writes an `.npz` file, atomically."""
        storage.save_arrays(path, "posterior", VERSION, vars(self))

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        """Reads a file of `save`."""
        return cls(**storage.load_arrays(path, "posterior", VERSION))
