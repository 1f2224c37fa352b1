"""What an attack returns."""

import dataclasses
from typing import Any, TypeVar

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """What became of each cloud. All but the first and the last are NumPy arrays `(B,)`.

    Attributes:
        x_adv: The adversarial clouds, in the form of `x`. A failure is its best attempt, and a
            cloud that was not attacked is unchanged.
        attacked: False where the model was wrong already (targeted: at the target already).
        success: Whether an attacked cloud fools a fresh prediction by the user's own model.
        queries: Passes spent on the cloud, checks included. With a gradient, a pass counts once.
        label: The class to leave or, if targeted, to reach.
        clean_prediction: The model's class for the clean cloud.
        prediction: Its class for `x_adv`.
        saw_defense: Whether the search saw the input filter, such as `SOR`, that the verdict was
            made behind. None where there is no filter.
    """

    x_adv: Any = dataclasses.field(repr=False)
    attacked: np.ndarray
    success: np.ndarray
    queries: np.ndarray
    label: np.ndarray
    clean_prediction: np.ndarray
    prediction: np.ndarray
    saw_defense: bool | None = dataclasses.field(default=None, kw_only=True)

    @property
    def success_rate(self) -> float:
        """The share of the attacked clouds that were fooled; NaN if none was attacked."""
        return float(self.success[self.attacked].mean()) if self.attacked.any() else np.nan


ResultT = TypeVar("ResultT", bound=Result)
