"""The displacements that an attack may choose from, as coefficients."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from isorobust.attacks.search import Bounds, State, length, padding_of
from isorobust.estimators.estimator import Faces
from isorobust.geometry.distances import squared_gaps
from isorobust.geometry.padding import real_rows
from isorobust.spectral import Bases
from isorobust.spectral.spectra import laplacian_of

# In `GentleBand`, a displacement that changes curvature as much as the average one costs this many
# times its squared length on top.
CURVATURE_PRICE = 16.0
# Each row's squared distance to another shape `(B, N)`, and whether the row is a real point.
Gaps = tuple[tf.Tensor, tf.Tensor]


class Space:
    """Displacements V as coefficients u with |u|² = Σ wᵢ·|Vᵢ|². This one leaves every point free.

    The state's `trial` and `best` are such coefficients.

    Args:
        by_area: Whether w is a mesh vertex's area over the mean. Else, and in a cloud, it is 1.
            Padding has none, and never moves.
        bounds: Attempts are clipped to them.
    """

    def __init__(self, by_area: bool, bounds: Bounds) -> None:
        self.by_area, self.bounds = by_area, bounds

    def context(self, clouds: Sequence[np.ndarray], faces: Faces, bases: Bases) -> State:
        weights, twins = self._weights(clouds, faces)
        # Vertices that coincide follow the first of them, or a mesh would tear.
        totals = np.array([np.bincount(t, w, len(w)) for t, w in zip(twins, weights, strict=True)])
        freedom = np.where(totals > 0, totals, np.inf) ** -0.5
        return _zeros(*weights.shape) | {"twin": twins[..., None], "freedom": freedom[..., None]}

    def expand(self, state: State, coefficients: tf.Tensor) -> tf.Tensor:
        return tf.gather(state["freedom"] * coefficients, state["twin"][..., 0], batch_dims=1)

    def attempt(self, state: State, clouds: tf.Tensor, coefficients: tf.Tensor) -> tf.Tensor:
        moved = self.displacement(state, clouds, coefficients)
        return clouds + tf.pad(moved, ((0, 0), (0, 0), (0, clouds.shape[2] - 3)))

    def displacement(self, state: State, clouds: tf.Tensor, coefficients: tf.Tensor) -> tf.Tensor:
        """V `(B, N, 3)`, within the bounds."""
        moved = self.expand(state, coefficients)
        if self.bounds is None:
            return moved
        # The gradient ignores the clipping, so that a point at a bound can leave it again.
        return tf.stop_gradient(self._clipped(clouds, moved)) + (moved - tf.stop_gradient(moved))

    def within_bounds(self, state: State, clouds: tf.Tensor, coefficients: tf.Tensor) -> tf.Tensor:
        """The coefficients less what the bounds cut off, which would only use up the budget."""
        if self.bounds is None:
            return coefficients
        freedom = state["freedom"]
        return tf.math.divide_no_nan(self._clipped(clouds, freedom * coefficients), freedom)

    def norm(self, state: State, clouds: tf.Tensor, coefficients: tf.Tensor) -> tf.Tensor:
        """√Σ wᵢ·|Vᵢ|²."""
        return length(self.within_bounds(state, clouds, coefficients))

    def gaps(self, state: State, moved: tf.Tensor, clean: tf.Tensor) -> list[Gaps]:
        """The distances to the other shape, for each way that has any."""
        padding = padding_of(state, clean)
        is_real = ~padding[..., 0]
        return [
            (squared_gaps(moved, clean, padding), is_real),
            (squared_gaps(clean, moved, padding), is_real),
        ]

    def pull(self, state: State, clouds: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
        """Carries a gradient from the attempt back to the coefficients."""
        trial = tf.convert_to_tensor(state["trial"])
        with tf.GradientTape() as tape:
            tape.watch(trial)
            attempt = self.attempt(state, clouds, trial)
        return tf.convert_to_tensor(tape.gradient(attempt, trial, output_gradients=gradient))

    def _clipped(self, clouds: tf.Tensor, moved: tf.Tensor) -> tf.Tensor:
        """A clean point that lies outside the bounds may stay there, but goes no farther out."""
        assert self.bounds is not None
        low, high = (bound - clouds[..., :3] for bound in self.bounds)
        return tf.clip_by_value(moved, tf.minimum(low, 0), tf.maximum(high, 0))

    def _weights(self, clouds: Sequence[np.ndarray], faces: Faces) -> tuple[np.ndarray, np.ndarray]:
        """w `(B, N)`, and for each vertex the first that coincides with it."""
        weights = np.array(real_rows(clouds, faces), float)
        twins = np.tile(np.arange(weights.shape[1], dtype=np.int32), (len(clouds), 1))
        for row, triangles in enumerate(faces or ()):
            operator = laplacian_of(clouds[row], triangles)
            nodes, areas = operator.surface.nodes, operator.surface.gather.T @ operator.mass
            _, firsts, places = np.unique(nodes, return_index=True, return_inverse=True)
            twins[row] = firsts[places]
            weights[row] = areas / areas[nodes >= 0].mean() if self.by_area else nodes >= 0
        return weights, twins


class Band(Space):
    """Only the smoothest `bandwidth` functions on the clean shape, the constant included."""

    def __init__(self, by_area: bool, bounds: Bounds, bandwidth: int) -> None:
        super().__init__(by_area, bounds)
        self.bandwidth = bandwidth

    def context(self, clouds: Sequence[np.ndarray], faces: Faces, bases: Bases) -> State:
        weights, real = self._weights(clouds, faces)[0][..., None], real_rows(clouds, faces)
        shapes = [cloud[rows] for cloud, rows in zip(clouds, real, strict=True)]
        vectors = np.zeros((len(clouds), len(clouds[0]), self.bandwidth))
        vectors[np.array(real)] = np.concatenate(bases.vectors(shapes, faces, self.bandwidth))
        gram = vectors.mT @ (weights * vectors)
        change = np.linalg.inv(np.linalg.cholesky(gram)).mT
        fields = _zeros(len(clouds), self.bandwidth) | {"basis": vectors @ change}
        return fields | {"point_weight": weights} | self._more(shapes, faces, bases, change)

    def expand(self, state: State, coefficients: tf.Tensor) -> tf.Tensor:
        return tf.matmul(state["basis"], coefficients)

    def within_bounds(self, state: State, clouds: tf.Tensor, coefficients: tf.Tensor) -> tf.Tensor:
        return coefficients  # What is left after clipping is no longer in the band.

    def norm(self, state: State, clouds: tf.Tensor, coefficients: tf.Tensor) -> tf.Tensor:
        moved = self.displacement(state, clouds, coefficients)
        return length(tf.sqrt(state["point_weight"]) * moved)

    def _more(
        self, clouds: Sequence[np.ndarray], faces: Faces, bases: Bases, change: np.ndarray
    ) -> State:
        """Further fields. `change` leads from coefficients to those of the eigenfunctions."""
        return {}


class GentleBand(Band):
    """A band in which |u|² also counts the change of curvature, to first order."""

    def expand(self, state: State, coefficients: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(coefficients, (-1, 3 * self.bandwidth, 1))
        plain = tf.reshape(tf.matmul(state["mixing"], flat), (-1, self.bandwidth, 3))
        return super().expand(state, plain)

    def _more(
        self, clouds: Sequence[np.ndarray], faces: Faces, bases: Bases, change: np.ndarray
    ) -> State:
        change, costs = (
            np.kron(change, np.eye(3)),
            bases.curvature_costs(clouds, faces, self.bandwidth),
        )
        prices, axes = np.linalg.eigh(change.mT @ costs @ change)
        prices = np.abs(prices) / (np.abs(prices).mean(axis=1, keepdims=True) + 1e-300)
        return {"mixing": axes / np.sqrt(1 + CURVATURE_PRICE * prices)[:, None] @ axes.mT}


def _zeros(count: int, rows: int) -> State:
    return {name: np.zeros((count, rows, 3)) for name in ("trial", "best")}
