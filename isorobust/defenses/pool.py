"""Each class's recently worst matrices (after Wang, Yang and Tao, ART-Point, CVPR 2022)."""

import numpy as np

PER_CLASS = 16


class MatrixPool:
    """Holds `labels` and `matrices`, the newest last."""

    def __init__(self) -> None:
        self.labels = np.zeros(0, np.int64)
        self.matrices = np.zeros((0, 3, 3))

    def add(self, labels: np.ndarray, matrices: np.ndarray) -> None:
        labels = np.concatenate([self.labels, labels])
        newer_of_its_class = np.triu(labels[:, None] == labels, 1).sum(axis=1)
        stays = newer_of_its_class < PER_CLASS
        self.labels, self.matrices = labels[stays], np.concatenate([self.matrices, matrices])[stays]

    def draw(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One of each label's own matrices, or of any class's while it has none."""
        lots = rng.random((len(labels), len(self.labels))) + (labels[:, None] == self.labels)
        return self.matrices[lots.argmax(axis=1)]
