"""Stops training whose numbers are no longer finite, before they are saved."""

from typing import Any

import keras
import numpy as np


class DivergenceError(ValueError):
    """Training has produced NaN or an infinite number."""


def require_finite(values: Any, what: str, when: str) -> None:
    """Raises `DivergenceError` unless all `values` are finite. `what` and `when` are for people."""
    if not np.isfinite(keras.ops.convert_to_numpy(values)).all():
        raise DivergenceError(
            f"Training diverged {when}: {what} became NaN or infinite. Start again with a lower "
            "learning rate or, if the coordinates are large, with clouds scaled to the unit sphere."
        )


def require_finite_weights(model: keras.Model, when: str) -> None:
    """A step's loss is that of the weights before it, and ignores batch norm's statistics."""
    for weight in model.weights:
        require_finite(weight.value, f"the weight {weight.path}", when)
