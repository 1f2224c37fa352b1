"""Orders of a cloud's points that do not depend on how they were listed."""

from keras import ops

from isorobust.geometry import Tensor
from isorobust.geometry.batches import pick
from isorobust.geometry.neighbours import squared_distances

# Files round their coordinates, which makes distances tie, and a rotation's rounding would then
# decide. So sampling favours outer points by up to this share of a squared distance.
OUTWARD_BIAS = 0.01


def canonical_order(clouds: Tensor) -> Tensor:
    """An order `(B, N)` that lists a cloud's points in one way, however they came."""
    clouds = ops.stop_gradient(clouds)
    order = ops.argsort(clouds[:, :, 2], axis=1)
    for axis in 1, 0:
        keys = ops.take_along_axis(clouds[:, :, axis], order, axis=1)
        order = ops.take_along_axis(order, ops.argsort(keys, axis=1), axis=1)
    # Shuffled by the golden ratio, since a search for the nearest is slowest on sorted points.
    shuffle = ops.cast(ops.arange(ops.shape(clouds)[1]), "float32") * 0.618034 % 1
    return ops.take(order, ops.argsort(shuffle), axis=1)


def farthest_order(clouds: Tensor, count: Tensor) -> Tensor:
    """An order `(B, N)` that begins with `count` farthest-point samples, so any start is even.

    Sampling begins farthest from the centroid. The other points follow by their distance from the
    samples. Neither an isometry nor the listing of the points changes which they are.
    """
    listing = canonical_order(clouds)
    points = pick(ops.stop_gradient(clouds), listing)
    from_centroid = squared_distances(ops.mean(points, axis=1, keepdims=True), points)[:, 0]
    outermost = ops.amax(from_centroid, axis=1, keepdims=True)
    bias = 1 + OUTWARD_BIAS * from_centroid / ops.maximum(outermost, 1e-30)
    planes = ops.transpose(points, (2, 0, 1))
    flat = ops.reshape(planes, (3, -1))
    indices = ops.reshape(ops.arange(ops.shape(flat)[1], dtype="int32"), ops.shape(bias))

    def sample(_: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        gaps, when_chosen = state
        chosen = indices[:, :1] + ops.argmax(gaps, axis=1, keepdims=True)
        x, y, z = ops.unstack(ops.square(planes - ops.take(flat, chosen, axis=1)), 3)
        when_chosen += ops.where(indices == chosen, gaps, 0.0)
        return ops.minimum(gaps, (x + y + z) * bias), when_chosen

    # Gaps only shrink, so each sample's gap when it was chosen gives its rank.
    start = 5 * outermost + from_centroid, ops.zeros_like(bias)
    gaps, when_chosen = ops.fori_loop(0, count, sample, start)
    return ops.take_along_axis(listing, ops.argsort(-gaps - when_chosen, axis=1), axis=1)
