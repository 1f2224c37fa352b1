"""Frames that turn with a cloud: its principal axes in every order and direction, with scores."""

import itertools

import numpy as np
from keras import ops

from isorobust.geometry import Tensor
from isorobust.geometry.batches import pick
from isorobust.geometry.gaussians import gaussian_sums
from isorobust.geometry.isometries import turn

# The 48 ways to order three axes and choose their directions.
RELABELLINGS = np.array(
    [
        np.diag(signs) @ np.eye(3)[list(order)]
        for order in itertools.permutations(range(3))
        for signs in itertools.product((1, -1), repeat=3)
    ],
    "float32",
)
# A frame is e times less likely when it flips an axis of this skewness, or swaps two axes whose
# variances differ by this share.
SKEWNESS_SCALE, VARIANCE_SCALE = 0.1, 0.08
# The lengths below are in units of the cloud's root-mean-square radius.
ANCHOR_WEIGHTS = (0.004, 0.002)
DENSITY_WIDTH = 0.15
LEAST_VARIANCE = 1e-3
LEAST_GAP = 1e-5
LEAST_HANDEDNESS = 1e-6


def scored_frames(clouds: Tensor, reflections: bool, ties: bool = True) -> tuple[Tensor, Tensor]:
    """Matrices `(B, 48, 3, 3)` into each frame, and log-weights `(B, 48)`, for centred clouds.

    The best frame has its axes in order of variance, each pointing along the cloud's skew. Scores
    change smoothly where two axes swap or one flips, so a weighted average does too.

    Args:
        clouds: `(B, N, 3)`.
        reflections: Whether frames may mirror the cloud. If not, those score far lower.
        ties: Whether to settle the axes where variances tie, at a cost that grows as N².
    """
    radius = ops.sqrt(3 * ops.mean(ops.square(clouds), axis=(1, 2), keepdims=True) + 1e-30)
    points = clouds / radius
    weights = ops.ones_like(points[..., :1]) / ops.cast(ops.shape(points)[1], points.dtype)
    handed = True
    if ties:
        anchors, handed = _anchors(points)
        points = ops.concatenate([points, anchors], axis=1)
        extra = ops.ones_like(anchors[..., :1]) * np.array(ANCHOR_WEIGHTS, "float32")[:, None]
        weights = ops.concatenate([weights, extra], axis=1)

    axes = principal_axes(points, weights)
    along = turn(points, axes)
    variance = ops.sum(weights * along * along, axis=1) + LEAST_VARIANCE
    skewness = ops.sum(weights * along * along * along, axis=1) * variance**-1.5
    rank = np.abs(RELABELLINGS).transpose(0, 2, 1) @ np.array([1, 0, -1], "float32")
    scores = ops.sum(
        skewness[:, None] * RELABELLINGS.sum(axis=1) / (2 * SKEWNESS_SCALE)
        + ops.log(variance)[:, None] * rank / VARIANCE_SCALE,
        axis=2,
    )
    if not reflections:
        signs = _volume(*ops.unstack(axes, 3, axis=1))[:, None] * np.linalg.det(RELABELLINGS)
        scores = ops.where(ops.logical_and(signs < 0, handed), scores - 1e3, scores)
    return ops.sum(RELABELLINGS[..., None] * axes[:, None, None], axis=3), scores


def principal_axes(points: Tensor, weights: Tensor) -> Tensor:
    """The axes of the weighted second moments, as rows `(B, 3, 3)`, with a finite gradient."""
    moments = _second_moments(points, weights)
    # Without the part that all axes share, the solver's tolerance applies to what differs.
    moments -= ops.eye(3) * ops.trace(moments, axis1=1, axis2=2)[:, None, None] / 3
    values, vectors = ops.eigh(ops.stop_gradient(moments))
    axes = ops.swapaxes(vectors, 1, 2)
    # This adds nothing but the derivative of the eigenvectors, damped where they tie.
    gaps = values[:, :, None] - values[:, None, :]
    mixing = turn(turn(axes, moments), axes) * gaps / (ops.square(gaps) + LEAST_GAP**2)
    return axes + turn(mixing - ops.stop_gradient(mixing), vectors)


def _anchors(points: Tensor) -> tuple[Tensor, Tensor]:
    """Two points `(B, 2, 3)` whose small extra weight settles tied axes, and `(B, 1)` handedness.

    They are chosen by quantities that no isometry changes. Where those tie too, the candidates are
    images of each other under a symmetry of the cloud, and give the same views. That symmetry may
    be a mirror, so a cloud that is not handed must be seen in mirrored frames as well.
    """
    fixed = ops.stop_gradient(points)
    ones = ops.ones_like(fixed[..., :1])
    scaled = fixed / DENSITY_WIDTH
    sums = gaussian_sums(scaled, scaled, ops.concatenate([ones, fixed], axis=2))
    density, local_mean = sums[..., 0], sums[..., 1:] / sums[..., :1]
    length = ops.sqrt(ops.sum(ops.square(fixed), axis=2) + 1e-30)
    merit = length * (2 + density / ops.amax(density, axis=1, keepdims=True))

    first = ops.argmax(merit, axis=1, keepdims=True)
    direction = fixed / length[..., None]
    cosine = ops.sum(direction * pick(direction, first), axis=2)
    # A kink at the best angle keeps the runner-up further behind than a smooth peak would.
    aside = (1 - ops.square(cosine)) * (1.5 - ops.abs(cosine - 0.3))
    second = ops.argmax(merit * aside, axis=1, keepdims=True)

    stretched = turn(fixed, _second_moments(fixed, ones / ops.sum(ones, axis=1, keepdims=True)))
    handedness = ops.mean(_volume(fixed, local_mean - fixed, stretched), axis=1, keepdims=True)
    anchors = pick(points, ops.concatenate([first, second], axis=1))
    return anchors, ops.abs(handedness) > LEAST_HANDEDNESS


def _second_moments(points: Tensor, weights: Tensor) -> Tensor:
    return ops.sum((weights * points)[..., None] * points[:, :, None], axis=1)


def _volume(first: Tensor, second: Tensor, third: Tensor) -> Tensor:
    across = ops.roll(second, 2, -1) * ops.roll(third, 1, -1)
    return ops.sum(first * (across - ops.roll(second, 1, -1) * ops.roll(third, 2, -1)), axis=-1)
