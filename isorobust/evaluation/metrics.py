"""How far an attack moved a shape. Each takes one pair of shapes `(N, 3)`, or two batches or lists.

Only xyz count, and padding does not. Time and memory grow with the number of points, not of pairs.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from isorobust.attacks import inputs
from isorobust.geometry.meshes import faces_of_each
from isorobust.geometry.padding import pair_without_padding
from isorobust.spectral.laplacian import Laplacian
from isorobust.spectral.parallel import on_all_cores
from isorobust.spectral.spectra import is_batch, laplacian_of

DIRECTIONS = ("both", "to_clean", "to_adversarial")


def l2(x_adv: Any, x: Any) -> Any:
    """√Σ|Vᵢ|², the length of the whole displacement. Not squared, and not divided by N.

    >>> l2([[3, 4, 0], [0, 0, 0]], np.zeros((2, 3)))
    5.0
    """
    return _each(lambda moved, clean: np.linalg.norm(_displacement(moved, clean)), x_adv, x)


def linf(x_adv: Any, x: Any) -> Any:
    """The largest change of any one coordinate."""
    return _each(lambda moved, clean: np.abs(_displacement(moved, clean)).max(), x_adv, x)


def chamfer(x_adv: Any, x: Any, direction: str = "both", squared: bool = True) -> Any:
    """The mean distance to the nearest point of the other shape. By default squared, and both ways.

    Args:
        x_adv: It may have other points than `x`, in any order.
        x: The clean shapes.
        direction: `"to_clean"` (from each adversarial point), `"to_adversarial"`, or `"both"` for
            the sum of the two.
        squared: Whether each distance is squared before the mean.
    """
    gaps = functools.partial(_gaps, direction=direction, squared=squared)
    return _each(lambda *pair: sum(map(np.mean, gaps(*pair))), x_adv, x)


def hausdorff(x_adv: Any, x: Any, direction: str = "both", squared: bool = False) -> Any:
    """The largest distance to the nearest point of the other shape. By default not squared.

    The arguments are those of `chamfer`, but `"both"` takes the larger of the two ways.
    """
    gaps = functools.partial(_gaps, direction=direction, squared=squared)
    return _each(lambda *pair: max(map(np.max, gaps(*pair))), x_adv, x)


def curvature_distortion(x_adv: Any, x: Any, faces: Any = None) -> Any:
    """Σ aᵢ·|Hᵢ − H′ᵢ| / Σ aᵢ, not squared: how much rougher or smoother the surface became.

    H = |A⁻¹·W·X| is twice the unsigned mean curvature, with each shape's own Laplacian, and a are
    the clean shape's vertex areas. Its unit is one over a length. Without `faces`, shapes are
    clouds, and both get the clean one's local triangles: new ones would change H at random.
    """

    def distortion(moved: np.ndarray, clean: np.ndarray, faces: Any) -> float:
        before = laplacian_of(clean, faces)
        shift = before.surface.gather @ _displacement(moved, clean)
        after = Laplacian(before.surface, before.points + shift)
        return float(np.average(abs(after.curvature() - before.curvature()), weights=before.mass))

    return _each(distortion, x_adv, x, faces_of_each(faces, len(x)) if is_batch(x) else [faces])


def _displacement(moved: np.ndarray, clean: np.ndarray) -> np.ndarray:
    if len(moved) != len(clean):
        raise ValueError(
            f"This metric pairs the points by their rows, and the shapes have {len(moved)} and "
            f"{len(clean)}. Use chamfer or hausdorff."
        )
    return moved - clean


def _gaps(moved: np.ndarray, clean: np.ndarray, direction: str, squared: bool) -> list[np.ndarray]:
    if direction not in DIRECTIONS:
        raise ValueError(f"direction must be one of {', '.join(DIRECTIONS)}, not {direction!r}.")
    ways = {"to_clean": (moved, clean), "to_adversarial": (clean, moved)}
    chosen = (pair for name, pair in ways.items() if direction in (name, "both"))
    return [KDTree(targets).query(sources)[0] ** (1 + squared) for sources, targets in chosen]


def _each(metric: Callable[..., Any], x_adv: Any, x: Any, *more: list[Any]) -> Any:
    is_one = not is_batch(x)
    moved, clean = (inputs.as_clouds([each] if is_one else each) for each in (x_adv, x))
    if len(moved) != len(clean):
        raise ValueError(f"There are {len(moved)} adversarial shapes and {len(clean)} clean ones.")

    def on_one(first: np.ndarray, second: np.ndarray, *others: Any) -> float:
        first, second = first[:, :3].astype(float), second[:, :3].astype(float)
        # On a mesh the faces need every row, and they leave the padding out by themselves.
        if all(faces is None for faces in others):
            first, second = pair_without_padding(first, second)
        return float(metric(first, second, *others))

    found = on_all_cores(on_one, moved, clean, *more)
    return found[0] if is_one else np.array(found)
