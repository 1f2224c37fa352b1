"""From meshes and clouds of any size and place to clouds that a classifier takes."""

import numpy as np

AXES = ("x", "y", "z")


def sample_surface(
    vertices: np.ndarray, faces: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """`count` points, uniform by area over the triangles."""
    # One row per coordinate: NumPy is several times slower along an axis of length 3.
    origin, first, second = vertices.T.take(faces.T, axis=1).swapaxes(0, 1)
    u, v = first - origin, second - origin
    normals = u[[1, 2, 0]] * v[[2, 0, 1]] - u[[2, 0, 1]] * v[[1, 2, 0]]
    areas = np.cumsum(np.sqrt((normals**2).sum(axis=0)))
    if not len(areas) or not areas[-1] > 0:
        raise ValueError("the mesh has no area to sample")
    share, along, across = rng.random((3, count))
    chosen = np.searchsorted(areas, share * areas[-1], side="right")
    # The root makes up for the triangle being wider at its far side.
    along = np.sqrt(along)
    origin, u, v = (values.take(chosen, axis=1) for values in (origin, u, v))
    return (origin + along * (u + across * (v - u))).T


def resample(cloud: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` of the points: a random subset, or all of them and then random repeats."""
    if count <= len(cloud):
        return cloud[np.sort(rng.choice(len(cloud), count, replace=False))]
    repeats = np.resize(rng.permutation(len(cloud)), count - len(cloud))
    return np.concatenate([cloud, cloud[repeats]])


def to_unit_sphere(clouds: np.ndarray) -> np.ndarray:
    """Clouds `(..., N, D)` in float32, centred on their mean, their farthest point at distance 1.

    The work is in float64, so that survey coordinates in the millions keep their detail.
    """
    result = np.array(clouds.mT, np.float64, order="C")
    points = result[..., :3, :]
    points -= points.mean(axis=-1, keepdims=True)
    radius = np.sqrt((points**2).sum(axis=-2, keepdims=True).max(axis=-1, keepdims=True))
    points /= np.where(radius > 0, radius, 1)
    return np.ascontiguousarray(result.mT, np.float32)


def swap_axes(clouds: np.ndarray, first: str, second: str, normals: bool = False) -> np.ndarray:
    """A copy with two coordinates exchanged, which is how y-up and z-up ModelNet40 differ."""
    order = np.arange(clouds.shape[-1])
    for start in (0, 3) if normals else (0,):
        pair = start + np.array([AXES.index(first), AXES.index(second)])
        order[pair] = pair[::-1]
    return clouds[..., order]
