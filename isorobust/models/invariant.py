"""A wrapper that no rotation can fool, since its backbone only ever sees canonical views."""

from typing import Any, Self

import keras
from keras import ops

from isorobust.geometry import Tensor
from isorobust.geometry.batches import pick
from isorobust.geometry.frames import scored_frames
from isorobust.geometry.isometries import turn
from isorobust.geometry.padding import centroid, padding_mask
from isorobust.models.classifier import DATA_CONVENTIONS
from isorobust.models.layers import GeometryLayer

# Two axes can lack any skew, which ties four frames.
LEAST_FRAMES = 4


@keras.saving.register_keras_serializable("isorobust")
class RotationInvariant(keras.Model):
    """Averages a backbone over a few weighted frames that turn with the cloud.

    The backbone sees each cloud centred and along its principal axes, so train it inside the
    wrapper. Training draws one frame for each cloud, and costs what the backbone alone does.
    Rows of zeros that pad a cloud are left out of its centroid, and stay zero in every view.
    The wrapper takes over the backbone's `class_names`, `up_axis` and `mirrored`.

    Args:
        model: The backbone: a Keras model from clouds `(B, N, 3)` to `(B, C)`.
        reflections: Whether a cloud and its mirror image get the same output too.
        frames: How many views are averaged at inference, from 4 to 23.

    >>> import numpy as np
    >>> model = RotationInvariant(keras.Sequential([keras.layers.GlobalMaxPooling1D()]))
    >>> x = np.random.default_rng(0).random((1, 50, 3))
    >>> np.allclose(model(x), model(x[..., [1, 2, 0]]), atol=1e-4)
    True
    """

    def __init__(
        self, model: keras.Model, reflections: bool = False, frames: int = 4, **kwargs: Any
    ) -> None:
        if not isinstance(model, keras.Layer):
            raise TypeError(f"RotationInvariant wraps a Keras model, not a {type(model).__name__}.")
        shape = getattr(model, "input_shape", (None, None, 3))
        if len(shape) != 3 or shape[2] != 3:
            raise ValueError(f"The backbone must take xyz alone, (B, N, 3), and takes {shape}.")
        if not LEAST_FRAMES <= frames <= 23:
            raise ValueError(f"frames must be from {LEAST_FRAMES} to 23, not {frames!r}.")
        clouds = keras.Input(shape[1:], name="clouds")
        views, weights = CanonicalViews(reflections, frames)(clouds)
        super().__init__(inputs=clouds, outputs=WeightedMean()(model(views), weights), **kwargs)
        self.backbone = model
        self.reflections = reflections
        self.frames = frames
        for name, unknown in DATA_CONVENTIONS.items():
            setattr(self, name, getattr(model, name, unknown))

    def get_config(self) -> dict[str, Any]:
        names = ("name", "reflections", "frames", *DATA_CONVENTIONS)
        config = {name: getattr(self, name) for name in names}
        return config | {"model": keras.saving.serialize_keras_object(self.backbone)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = config | {"model": keras.saving.deserialize_keras_object(config["model"])}
        conventions = {name: config.pop(name) for name in DATA_CONVENTIONS if name in config}
        wrapper = cls(**config)
        for name, value in conventions.items():
            setattr(wrapper, name, value)
        return wrapper


class CanonicalViews(GeometryLayer):
    """Clouds to K views of each, `(B·K, N, 3)`, and their weights `(B, K)`. In training, K is 1."""

    def __init__(self, reflections: bool, frames: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reflections = reflections
        self.frames = frames
        self.generator = keras.random.SeedGenerator()

    def call(self, clouds: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        # Padding stays at the origin, which is now the centroid and so the same in every frame.
        padding = padding_mask(clouds, ops)
        centred = ops.where(padding, 0.0, clouds - centroid(clouds, padding, ops))
        matrices, scores = self.candidates(centred, training)
        if training:
            chosen = keras.random.categorical(scores, 1, seed=self.generator)
            weights = ops.ones_like(scores[:, :1])
        else:
            _, ranked = ops.top_k(ops.stop_gradient(scores), self.frames + 1)
            shares = ops.softmax(pick(scores[..., None], ranked)[..., 0])
            # Less the best share left out, so that a frame has no weight as it enters or leaves.
            weights = ops.maximum(shares[:, :-1] - shares[:, -1:], 1e-7)
            chosen, weights = ranked[:, :-1], weights / ops.sum(weights, axis=1, keepdims=True)
        batch, points, _ = ops.shape(clouds)
        matrices = pick(ops.reshape(matrices, (batch, -1, 9)), chosen)
        views = turn(centred[:, None], ops.reshape(matrices, (batch, -1, 3, 3)))
        return ops.reshape(views, (-1, points, 3)), weights

    def candidates(self, centred: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        return scored_frames(centred, self.reflections, ties=not training)

    def compute_output_spec(self, clouds: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        return keras.KerasTensor((None, *clouds.shape[1:])), keras.KerasTensor((None, None))


class WeightedMean(GeometryLayer):
    """Outputs `(B·K, C)` and weights `(B, K)` to `(B, C)`."""

    def call(self, outputs: Tensor, weights: Tensor) -> Tensor:
        by_view = ops.reshape(outputs, (*ops.shape(weights), outputs.shape[-1]))
        return ops.sum(by_view * weights[..., None], axis=1)

    def compute_output_spec(self, outputs: Tensor, weights: Tensor) -> Tensor:
        return keras.KerasTensor(outputs.shape)
