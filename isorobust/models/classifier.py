"""What every classifier of this package knows about itself."""

from collections.abc import Sequence
from typing import Any, Self

import keras

from isorobust.geometry import Tensor
from isorobust.models.layers import logits_layer

# What a model knows of its training data, with the values for a model that says nothing.
DATA_CONVENTIONS = {"class_names": None, "up_axis": None, "mirrored": None}


class CloudClassifier(keras.Model):
    """A functional Keras model from clouds `(B, N, 3)`, for any N, to logits `(B, C)`.

    Args:
        num_classes: C.
        class_names: The name of each logit, if known.
        up_axis: `"x"`, `"y"` or `"z"`: the upright axis of the training data, if known.
        mirrored: Whether that data held mirror images, as ModelNet's y-up releases do, if known.
    """

    def __init__(
        self,
        num_classes: int = 40,
        class_names: Sequence[str] | None = None,
        up_axis: str | None = None,
        mirrored: bool | None = None,
        **kwargs: Any,
    ) -> None:
        if class_names is not None and len(class_names) != num_classes:
            raise ValueError(f"Got {len(class_names)} class names for {num_classes} classes.")
        clouds = self.define_inputs()
        super().__init__(inputs=clouds, outputs=self.connect(clouds, num_classes), **kwargs)
        self.num_classes = num_classes
        self.class_names = None if class_names is None else tuple(map(str, class_names))
        self.up_axis = up_axis
        self.mirrored = None if mirrored is None else bool(mirrored)

    @staticmethod
    def define_inputs() -> Any:
        return keras.Input((None, 3), name="clouds")

    def connect(self, clouds: Tensor, num_classes: int) -> Tensor:
        """Builds the network, from symbolic clouds to logits."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        names = ("name", "trainable", "num_classes", *DATA_CONVENTIONS)
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


class LocalClassifier(CloudClassifier):
    """A classifier that first finds neighbourhoods, which no isometry of the cloud changes.

    Attacks that only turn and mirror clouds call `neighbourhoods` once for each, and then
    `call_with_neighbourhoods`. Any Keras model with these two methods gets the same treatment.
    """

    def find(self, clouds: Tensor) -> list[Tensor]:
        """Builds the search for indices, each with a batch axis."""
        raise NotImplementedError

    def describe(self, clouds: Tensor, *found: Tensor) -> Tensor:
        """Builds the network up to the features that the logits read."""
        raise NotImplementedError

    def connect(self, clouds: Tensor, num_classes: int) -> Tensor:
        points = keras.Input((None, 3))
        finder = keras.Model(points, self.find(points), name="finder")
        inputs = [points, *(keras.Input(f.shape[1:], dtype=f.dtype) for f in finder.outputs)]
        logits = logits_layer(num_classes)(self.describe(*inputs))
        return keras.Model(inputs, logits, name="body")([clouds, *finder(clouds)])

    def neighbourhoods(self, clouds: Tensor) -> list[Tensor]:
        """What the model would find for these clouds, and for any isometry of them."""
        return self.get_layer("finder")(clouds)

    def call_with_neighbourhoods(self, clouds: Tensor, neighbourhoods: list[Tensor]) -> Tensor:
        """The output at inference, without the search."""
        return self.get_layer("body")([clouds, *neighbourhoods], training=False)
