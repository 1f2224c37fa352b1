"""A model with another upright axis than the data's, seen from the data's frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from isorobust.estimators.behaviour import Behaviour
from isorobust.estimators.estimator import Estimator, Faces
from isorobust.estimators.feedback import Feedback
from isorobust.geometry.axes import change_axes


class Reoriented(Estimator):
    """Changes the axes of clouds on their way to `estimator`, and of gradients on their way back.

    Attacks on it therefore choose angles, and return shapes, in the frame of the user's data.

    Args:
        estimator: It keeps its compiled passes.
        matrix: From the data's frame to the model's, as `axis_change` gives it.
        normals: Whether columns 3 to 5 are normals.
    """

    def __init__(self, estimator: Estimator, matrix: np.ndarray, normals: bool) -> None:
        self._inner, self._matrix, self._normals = estimator, matrix, normals

    def __getattribute__(self, name: str) -> Any:
        # All that takes no clouds is the inner estimator's, which holds the only state.
        is_own = name.startswith("__") or name in vars(Reoriented) or name in vars(self)
        return object.__getattribute__(self, name) if is_own else getattr(self._inner, name)

    def prepare(self, clouds: Any, faces: Any = None) -> Behaviour:
        return self._inner.prepare(self._lazily(clouds), faces)

    def scores(self, clouds: Any, batch_size: int = 32, faces: Any = None) -> np.ndarray:
        return self._inner.scores(self._lazily(clouds), batch_size, faces)

    def predict(self, clouds: Any, batch_size: int = 32, faces: Any = None) -> np.ndarray:
        return self._inner.predict(self._lazily(clouds), batch_size, faces)

    def fingerprint(self, clouds: Any, faces: Faces = None) -> str:
        return self._inner.fingerprint(self._lazily(clouds), faces)

    def logits(self, clouds: Any, faces: Any = None) -> tf.Tensor:
        return self._inner.logits(self._changed(clouds, self._matrix), faces)

    def neighbourhoods(self, clouds: Any) -> list[Any]:
        return self._inner.neighbourhoods(self._changed(clouds, self._matrix))

    def feedback(self, clouds: Any, *arguments: Any, **options: Any) -> Feedback:
        feedback = self._inner.feedback(self._changed(clouds, self._matrix), *arguments, **options)
        return feedback._replace(gradient=self._changed(feedback.gradient, self._matrix.T))

    @property
    def clip_values(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The inner estimator's bounds on xyz, in the data's frame."""
        if (values := self._inner.clip_values) is None:
            return None
        corners = (np.atleast_2d(each)[:, :3] * np.ones(3) @ self._matrix for each in values)
        first, second = corners
        return np.minimum(first, second), np.maximum(first, second)

    def _changed(self, clouds: Any, matrix: np.ndarray) -> Any:
        return change_axes(clouds, matrix, self._normals, ops if tf.is_tensor(clouds) else np)

    def _lazily(self, clouds: Any) -> Sequence[np.ndarray]:
        return _Changed(clouds, self._matrix, self._normals)


class _Changed(Sequence[np.ndarray]):
    """Clouds whose axes change as they are read, so that a large set is never copied whole."""

    def __init__(self, clouds: Any, matrix: np.ndarray, normals: bool) -> None:
        self._clouds, self._matrix, self._normals = clouds, matrix, normals

    def __len__(self) -> int:
        return len(self._clouds)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        return change_axes(self._clouds[index], self._matrix, self._normals)


def reoriented(estimator: Estimator, matrix: Any, normals: bool) -> Estimator:
    """`estimator` behind a change of axes, or itself if `matrix` is None."""
    return estimator if matrix is None else Reoriented(estimator, np.asarray(matrix), normals)
