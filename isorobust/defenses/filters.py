"""Defences that drop points before the model sees them."""

import dataclasses
import sys
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from scipy.spatial import KDTree

from isorobust.attacks import inputs
from isorobust.attacks.result import ResultT
from isorobust.estimators import Estimator
from isorobust.geometry import Tensor, neighbours
from isorobust.geometry.batches import pick, scatter, with_stand_ins
from isorobust.geometry.padding import padding_mask


class InputFilter(keras.Layer):
    """A Keras layer, a `preprocess` for `Estimator`, and a preprocessing defence for ART.

    `filter(x)` returns the clouds, and `filter(x, y)` returns `(clouds, y)` in NumPy, as in ART.
    An attack on a model that holds a filter sees it. For one that does not, see `judge`.
    """

    filters_input = is_fitted = True

    def __init__(self, apply_fit: bool = False, apply_predict: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.apply_fit = apply_fit
        self.apply_predict = apply_predict
        if art := sys.modules.get("art.defences.preprocessor.preprocessor"):
            art.Preprocessor.register(InputFilter)  # Its estimators check the type.

    def kept(self, clouds: Tensor) -> Tensor:
        """The indices `(B, M)` of the points that go on."""
        raise NotImplementedError

    def call(self, clouds: Tensor) -> Tensor:
        return pick(clouds, self.kept(clouds))

    def __call__(self, clouds: Any, *labels: Any, **kwargs: Any) -> Any:
        if labels or "y" in kwargs:
            kept = np.asarray(self.kept(ops.convert_to_tensor(clouds, "float32")))
            # ART's gradients need the input's shape, so kept points repeat to fill it.
            self._last = kept[:, np.arange(clouds.shape[1]) % kept.shape[1]]
            filtered = np.take_along_axis(np.asarray(clouds), self._last[..., None], axis=1)
            return filtered, labels[0] if labels else kwargs["y"]
        if inputs.is_torch(clouds):
            kept = self.kept(ops.convert_to_tensor(clouds.detach().cpu().numpy(), "float32"))
            rows = np.arange(len(clouds))[:, None]
            return clouds[rows, np.array(kept, np.int64)]
        return super().__call__(clouds, **kwargs)

    def estimate_gradient(self, x: np.ndarray, grad: np.ndarray) -> np.ndarray:
        """ART's backward pass, after its call on `x`. A dropped point gets no gradient."""
        by_class = np.reshape(grad, (len(x), -1, *grad.shape[-2:]))
        parts = [scatter(part, self._last, x.shape[1]) for part in by_class.swapaxes(0, 1)]
        return np.stack(parts, axis=1).reshape(*grad.shape[:-2], *x.shape[1:])

    def judge(self, result: ResultT, model: Any, x: Any) -> ResultT:
        """What is left of an attack on the bare `model` once this filter is put in front of it.

        `x` are the clean clouds. Those that the filtered model gets wrong count as not attacked.
        """
        defended = Estimator(model, preprocess=self)
        clean, prediction = (defended.predict(inputs.as_clouds(v)) for v in (x, result.x_adv))
        targeted = result.attacked & (result.clean_prediction != result.label)
        attacked = result.attacked & ((clean == result.label) != targeted)
        return dataclasses.replace(
            result,
            attacked=attacked,
            success=attacked & ((prediction == result.label) == targeted),
            clean_prediction=clean,
            prediction=prediction,
            saw_defense=False,
        )

    def get_config(self) -> dict[str, Any]:
        names = ("apply_fit", "apply_predict")
        return super().get_config() | {name: getattr(self, name) for name in names}


@keras.saving.register_keras_serializable("isorobust")
class SOR(InputFilter):
    """Statistical outlier removal (Zhou et al., ICCV 2019), with IF-Defense's defaults.

    A point goes if its mean squared distance to its `k` nearest others is more than `alpha`
    standard deviations above the cloud's mean. A batch must keep its shape, so kept points repeat
    in the places of those that go. Rows of zeros that pad a cloud stay, and count for nothing.
    """

    def __init__(self, k: int = 2, alpha: float = 1.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if k < 1 or not alpha >= 0:
            raise ValueError(f"SOR needs k ≥ 1 and alpha ≥ 0, not {k!r} and {alpha!r}.")
        self.k = k
        self.alpha = alpha

    def mask(self, clouds: Tensor) -> Tensor:
        """Which rows stay, `(B, N)`: the padding, and the points that are no outliers."""
        return ops.logical_or(*self._inliers_and_padding(clouds))

    def kept(self, clouds: Tensor) -> Tensor:
        inliers, padding = self._inliers_and_padding(clouds)
        places = ops.arange(ops.shape(padding)[1], dtype="int32")
        return ops.where(padding, places, with_stand_ins(inliers))

    def _inliers_and_padding(self, clouds: Tensor) -> tuple[Tensor, Tensor]:
        points = ops.stop_gradient(ops.convert_to_tensor(clouds, "float32")[..., :3])
        if points.shape[1] is not None and points.shape[1] <= self.k:
            raise ValueError(f"SOR needs more than k={self.k} points, and got {points.shape[1]}.")
        padding = padding_mask(points, ops)[..., 0]
        around = pick(points, self._nearest(points, padding))
        spacing = ops.sum(ops.square(around - points[:, :, None]), axis=(2, 3))
        weights = ops.cast(~padding, "float32")
        weights /= ops.sum(weights, axis=1, keepdims=True)
        mean = ops.sum(weights * spacing, axis=1, keepdims=True)
        spread = ops.sqrt(ops.sum(weights * ops.square(spacing - mean), axis=1, keepdims=True))
        # Where all spacings are equal, rounding must not drop any point.
        return ~padding & (spacing <= 1.00001 * mean + self.alpha * spread), padding

    def _nearest(self, points: Tensor, padding: Tensor) -> Tensor:
        """Indices `(B, N, k + 1)` of the points nearest to each row, itself included."""
        if tf.is_symbolic_tensor(points):
            candidates = ops.where(padding[..., None], np.inf, points)
            return neighbours.nearest(points, candidates, self.k + 1)
        # Outside a graph a tree can be used, which does not compare all pairs.
        nearest = np.zeros((*points.shape[:2], self.k + 1), np.int32)
        for row, (cloud, is_point) in enumerate(zip(points.numpy(), ~padding.numpy(), strict=True)):
            tree = KDTree(cloud[is_point])
            _, indices = tree.query(tree.data, self.k + 1)
            nearest[row, is_point] = np.flatnonzero(is_point).take(indices, mode="clip")
        return nearest

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"k": self.k, "alpha": self.alpha}


@keras.saving.register_keras_serializable("isorobust")
class SRS(InputFilter):
    """Simple random sampling: drops `drop` points of each cloud, anew on every call.

    The others keep their order. Rows of zeros that pad a cloud are no points, so they all stay,
    and so does one point of a padded cloud that has no more than `drop`.
    """

    def __init__(self, drop: int = 500, seed: int | None = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if drop < 0:
            raise ValueError(f"drop must be at least 0, not {drop!r}.")
        self.drop = drop
        self.seed = seed
        self.generator = keras.random.SeedGenerator(seed)

    def kept(self, clouds: Tensor) -> Tensor:
        self.compute_output_shape(clouds.shape)
        batch, points, _ = ops.shape(clouds)
        lots = keras.random.uniform((batch, points), seed=self.generator)
        padding = padding_mask(ops.convert_to_tensor(clouds), ops)[..., 0]
        # Lots are below 1, and the highest stay: first one point, and then the padding.
        best = ops.argmax(ops.where(padding, -1.0, lots), axis=1)
        lots += ops.cast(padding, lots.dtype) + 2 * ops.one_hot(best, points)
        return ops.sort(ops.top_k(lots, points - self.drop, sorted=False)[1])

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        batch, points, columns = input_shape
        if points is not None and points <= self.drop:
            raise ValueError(f"SRS cannot drop {self.drop} of {points} points: lower `drop`.")
        return batch, points and points - self.drop, columns

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"drop": self.drop, "seed": self.seed}
