"""What every classifier of this package knows about itself."""

from collections.abc import Sequence
from typing import Any, Self

import keras

Tensor = Any


class CloudClassifier(keras.Model):
    """A functional Keras model from clouds `(B, N, 3)`, for any N, to logits `(B, C)`.

    Args:
        num_classes: C.
        class_names: The name of each logit, if known.
        up_axis: `"x"`, `"y"` or `"z"`: the upright axis of the training data, if known.
    """

    def __init__(
        self,
        num_classes: int = 40,
        class_names: Sequence[str] | None = None,
        up_axis: str | None = None,
        **kwargs: Any,
    ) -> None:
        if class_names is not None and len(class_names) != num_classes:
            raise ValueError(f"Got {len(class_names)} class names for {num_classes} classes.")
        clouds = keras.Input((None, 3), name="clouds")
        logits = keras.layers.Dense(num_classes, name="logits")(self.describe(clouds))
        super().__init__(inputs=clouds, outputs=logits, **kwargs)
        self.num_classes = num_classes
        self.class_names = None if class_names is None else tuple(map(str, class_names))
        self.up_axis = up_axis

    @staticmethod
    def describe(clouds: Tensor) -> Tensor:
        """Builds the network from symbolic clouds up to the features that the logits read."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        names = ("name", "trainable", "num_classes", "class_names", "up_axis")
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)
