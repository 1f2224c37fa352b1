"""From one shape as it is stored to the points that a model gets."""

import os
import zlib
from pathlib import Path

import numpy as np

from isorobust.data.files import Shape
from isorobust.geometry.padding import padding_of_shape, without_padding
from isorobust.geometry.sampling import resample, sample_surface


def as_points(
    shape: Shape,
    name: str,
    count: int | None,
    seed: int = 0,
    spread_first: bool = False,
    normals: bool = False,
) -> np.ndarray:
    """`count` points of a shape, or with None its own vertices.

    The draw is random, unless `spread_first` says that a cloud's first points are an even sample.
    It depends on the stem of its name, and not on the other shapes.
    """
    try:
        is_surface = count is not None and shape.faces is not None
        points = _with_normals(shape) if normals and not is_surface else shape.vertices
        if not len(points) or not np.isfinite(points).all():
            raise ValueError("it is empty, or holds NaN or infinite values")
        points = points.astype(np.result_type(points, np.float32), copy=False)
        if count is None or _is_kept(shape, count):
            return points
        if spread_first and not is_surface and len(real := without_padding(points)) >= count:
            return real[:count]
        rng = np.random.default_rng([seed, zlib.crc32(os.fsencode(Path(name).stem))])
        if shape.faces is None:
            return resample(points, count, rng)
        return sample_surface(points[:, :3], shape.faces, count, rng, normals)
    except ValueError as error:
        raise ValueError(f"Cannot use {name}: {error}.") from error


def padding_of(shape: Shape, count: int | None) -> np.ndarray:
    """Marks the padding `(N, 1)` among the points that `as_points` gives."""
    if count is not None and not _is_kept(shape, count):
        return np.zeros((count, 1), bool)
    return padding_of_shape(shape.vertices, shape.faces)


def _is_kept(shape: Shape, count: int) -> bool:
    return shape.faces is None and len(shape.vertices) == count


def _with_normals(shape: Shape) -> np.ndarray:
    if shape.normals is not None:
        dtype = np.result_type(shape.vertices, np.float32)
        return np.hstack([shape.vertices[:, :3], shape.normals], dtype=dtype)
    if shape.vertices.shape[1] < 6:
        raise ValueError("normals were asked for, and it has none. Add them, or do without")
    return shape.vertices
