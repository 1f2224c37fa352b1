"""From meshes and clouds of any size and place to clouds that a classifier takes."""

import numpy as np

from isorobust.geometry.padding import centroid, padding_mask, without_padding


def sample_surface(
    vertices: np.ndarray,
    faces: np.ndarray,
    count: int,
    rng: np.random.Generator,
    normals: bool = False,
) -> np.ndarray:
    """`count` points, uniform by area. With `normals`, each has its triangle's normal too."""
    # One row per coordinate: NumPy is several times slower along an axis of length 3.
    origin, first, second = vertices.T.take(faces.T, axis=1).swapaxes(0, 1)
    u, v = first - origin, second - origin
    crossed = u[[1, 2, 0]] * v[[2, 0, 1]] - u[[2, 0, 1]] * v[[1, 2, 0]]
    lengths = np.sqrt((crossed**2).sum(axis=0))
    areas = np.cumsum(lengths)
    if not len(areas) or not areas[-1] > 0:
        raise ValueError("the mesh has no area to sample")
    share, along, across = rng.random((3, count))
    chosen = np.searchsorted(areas, share * areas[-1], side="right")
    # The root makes up for the triangle being wider at its far side.
    along = np.sqrt(along)
    origin, u, v = (values.take(chosen, axis=1) for values in (origin, u, v))
    points = origin + along * (u + across * (v - u))
    return (np.vstack([points, crossed[:, chosen] / lengths[chosen]]) if normals else points).T


def resample(cloud: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` of the points, never padding: a random subset, or all and then random repeats."""
    cloud = without_padding(cloud)
    if count <= len(cloud):
        return cloud.take(np.sort(rng.choice(len(cloud), count, replace=False)), axis=0)
    repeats = np.resize(rng.permutation(len(cloud)), count - len(cloud))
    return np.concatenate([cloud, cloud[repeats]])


def to_unit_sphere(clouds: np.ndarray) -> np.ndarray:
    """Clouds `(..., N, D)` in float32, centred on their mean, their farthest point at distance 1.

    Padding stays at the origin, and counts towards neither the mean nor the distance.
    """
    return normalized(clouds, padding_mask(clouds))[0]


def normalized(clouds: np.ndarray, padding: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`to_unit_sphere` with the padding `(..., N, 1)` given, and each centre and radius `(..., 4)`.

    The work is in float64, so that survey coordinates in the millions keep their detail. Points
    that all coincide get the radius 1.
    """
    # Each coordinate is contiguous in memory, which makes the sums several times faster.
    result = np.array(clouds.mT, np.float64, order="C").mT
    points = result[..., :3]
    if padding.any():
        centre = centroid(points, padding)
        points -= np.where(padding, 0, centre)
    else:
        centre = points.mean(axis=-2, keepdims=True)
        points -= centre
    radius = np.sqrt((points**2).sum(axis=-1, keepdims=True).max(axis=-2, keepdims=True))
    radius[radius == 0] = 1
    points /= radius
    sphere = np.concatenate([centre, radius], axis=-1)[..., 0, :]
    return np.ascontiguousarray(result, np.float32), sphere
