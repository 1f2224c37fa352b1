"""From meshes and clouds of any size and place to clouds that a classifier takes."""

import numpy as np

AXES = ("x", "y", "z")


def sample_surface(
    vertices: np.ndarray, faces: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """`count` points, uniform by area over the triangles."""
    corners = vertices[faces]
    edges = corners[:, 1:] - corners[:, :1]
    areas = np.cumsum(np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1))
    if not len(areas) or not areas[-1] > 0:
        raise ValueError("the mesh has no area to sample")
    chosen = np.searchsorted(areas, rng.random(count) * areas[-1], side="right")
    weights = rng.random((count, 2))
    # The far half of the parallelogram folds back onto the triangle.
    weights = np.where(weights.sum(axis=1, keepdims=True) > 1, 1 - weights, weights)
    return corners[chosen, 0] + np.einsum("pe,ped->pd", weights, edges[chosen])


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
    result = np.array(clouds, np.float64)
    points = result[..., :3]
    points -= points.mean(axis=-2, keepdims=True)
    radius = np.linalg.norm(points, axis=-1, keepdims=True).max(axis=-2, keepdims=True)
    points /= np.where(radius > 0, radius, 1)
    return result.astype(np.float32)


def swap_axes(clouds: np.ndarray, first: str, second: str, normals: bool = False) -> np.ndarray:
    """A copy with two coordinates exchanged, which is how y-up and z-up ModelNet40 differ."""
    order = np.arange(clouds.shape[-1])
    for start in (0, 3) if normals else (0,):
        pair = start + np.array([AXES.index(first), AXES.index(second)])
        order[pair] = pair[::-1]
    return clouds[..., order]
