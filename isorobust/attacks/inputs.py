"""The caller's clouds and labels, checked, and given back in the form they came in."""

import sys
from typing import Any

import numpy as np
import tensorflow as tf

from isorobust.data.labels import class_indices
from isorobust.geometry.padding import without_padding

MAX_POINTS = 1_000_000
# Up to here, rounding to float32 moves a point by at most 0.0001 of its cloud's size.
MAX_DISTANCE_IN_SIZES = 1e-4 * 2**24
Clouds = np.ndarray | list[np.ndarray]


def as_clouds(x: Any) -> Clouds:
    """An array `(B, N, D)`, or a list of arrays `(N, D)` for a list. Neither is a copy."""
    is_list = isinstance(x, list | tuple) or getattr(x, "dtype", None) is np.dtype(object)
    clouds = [_array(cloud) for cloud in x] if is_list else _array(x)
    if isinstance(clouds, np.ndarray) and clouds.ndim != 3:
        hint = " For a single cloud, pass x[None]." if clouds.ndim == 2 else ""
        raise ValueError(f"x must be clouds (B, N, 3), not an array of shape {clouds.shape}.{hint}")
    for index, cloud in enumerate(clouds):
        if fault := _fault(cloud, columns=clouds[0].shape[-1:]):
            raise ValueError(f"Cloud {index} {fault}")
    return clouds


def as_model_input(x: Any) -> Clouds:
    """`as_clouds`, for clouds that must keep their detail in the float32 that a model gets."""
    clouds = as_clouds(x)
    for index, cloud in enumerate(clouds):
        if np.can_cast(cloud.dtype, np.float32):
            continue
        points = without_padding(cloud)[:, :3].astype(float)
        size, farthest = np.ptp(points, axis=0).max(), np.abs(points).max()
        if 0 < size < farthest / MAX_DISTANCE_IN_SIZES:
            raise ValueError(
                f"Cloud {index} is {size:.3g} across and {farthest:.3g} from the origin, so it "
                "would lose its detail in float32. Centre the clouds first: subtract each one's "
                "mean, or give --normalize."
            )
    return clouds


def _fault(cloud: np.ndarray, columns: tuple[int, ...]) -> str | None:
    if cloud.dtype.kind not in "fiu":
        return f"holds {cloud.dtype} values, not real numbers."
    if cloud.ndim != 2 or cloud.shape[1] < 3 or not len(cloud):
        return f"has shape {cloud.shape}, and must be (N, 3) with at least one point."
    points, width = cloud.shape
    if width > 3 and (points == 3 or points < width > 16):
        return (
            f"has shape {cloud.shape}, which looks channels first. Clouds must be (B, N, 3): pass "
            "x.swapaxes(1, 2). A model that wants (B, 3, N) still gets that."
        )
    if (width,) != columns:
        return f"has {width} columns, but the first cloud has {columns[0]}."
    if points > MAX_POINTS:
        return f"has {points:,} points, and the limit is {MAX_POINTS:,}. Sample it first."
    return None if np.isfinite(cloud).all() else "holds NaN or infinite values."


def as_labels(y: Any, count: int, num_classes: int | None) -> np.ndarray:
    """Class indices `(B,)`, from an array or a tensor of any framework."""
    return class_indices(_array(y), count, num_classes)


def on_host(values: Any) -> Any:
    """A tensor of any framework as an array, also within a list."""
    if isinstance(values, list | tuple):
        return [np.asarray(on_host(entry)) for entry in values]
    return _array(values) if is_torch(values) or tf.is_tensor(values) else values


def writable_copy(clouds: Clouds) -> Any:
    """A copy in which points can move: whole numbers become floats."""
    if isinstance(clouds, list):
        return [writable_copy(cloud) for cloud in clouds]
    return np.array(
        clouds, np.result_type(clouds, np.float32) if clouds.dtype.kind != "f" else None
    )


def like(original: Any, clouds: Any) -> Any:
    """`clouds` as tensors of the kind, and on the device, that `original` has."""
    if isinstance(clouds, list):
        return [like(*pair) for pair in zip(original, clouds, strict=True)]
    if is_torch(original):
        return sys.modules["torch"].from_numpy(clouds).to(original.device)
    return tf.convert_to_tensor(clouds) if tf.is_tensor(original) else clouds


def is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _array(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if is_torch(value) else value)
