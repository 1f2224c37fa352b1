"""The displacements that an attack may choose from, as coefficients."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from isorobust.attacks.search import State, length
from isorobust.estimators.estimator import Faces
from isorobust.geometry.distances import squared_gaps
from isorobust.spectral import Bases
from isorobust.spectral.spectra import laplacian_of

# In `GentleBand`, a displacement that changes curvature as much as the average one costs this many
# times its squared length on top.
CURVATURE_PRICE = 16.0


class Space:
    """Displacements V as coefficients u with |u|² = Σ wᵢ·|Vᵢ|². This one leaves every point free.

    The state's `trial` and `best` are such coefficients.

    Args:
        by_area: Whether w is a mesh vertex's area over the mean. Else, and in a cloud, it is 1.
    """

    def __init__(self, by_area: bool) -> None:
        self.by_area = by_area

    def context(self, clouds: Sequence[np.ndarray], faces: Faces, bases: Bases) -> State:
        weights, twins = self._weights(clouds, faces)
        # Vertices that coincide follow the first of them, or a mesh would tear.
        totals = np.array([np.bincount(t, w, len(w)) for t, w in zip(twins, weights, strict=True)])
        freedom = np.where(totals > 0, totals, np.inf) ** -0.5
        return _zeros(*weights.shape) | {"twin": twins[..., None], "freedom": freedom[..., None]}

    def expand(self, state: State, coefficients: tf.Tensor) -> tf.Tensor:
        return tf.gather(state["freedom"] * coefficients, state["twin"][..., 0], batch_dims=1)

    def attempt(self, state: State, clouds: tf.Tensor, coefficients: tf.Tensor) -> tf.Tensor:
        moved = self.expand(state, coefficients)
        return clouds + tf.pad(moved, ((0, 0), (0, 0), (0, clouds.shape[2] - 3)))

    def norm(self, state: State, coefficients: tf.Tensor) -> tf.Tensor:
        """√Σ wᵢ·|Vᵢ|²."""
        return length(coefficients)

    def gaps(self, moved: tf.Tensor, clean: tf.Tensor) -> list[tf.Tensor]:
        """Each point's squared distance to the other shape, for each way that has any."""
        return [squared_gaps(moved, clean), squared_gaps(clean, moved)]

    def pull(self, state: State, clouds: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
        """Carries a gradient from the attempt back to the coefficients."""
        trial = tf.convert_to_tensor(state["trial"])
        with tf.GradientTape() as tape:
            tape.watch(trial)
            attempt = self.attempt(state, clouds, trial)
        return tf.convert_to_tensor(tape.gradient(attempt, trial, output_gradients=gradient))

    def _weights(self, clouds: Sequence[np.ndarray], faces: Faces) -> tuple[np.ndarray, np.ndarray]:
        """w `(B, N)`, and for each vertex the first that coincides with it."""
        weights = np.ones((len(clouds), len(clouds[0])))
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

    def __init__(self, by_area: bool, bandwidth: int) -> None:
        super().__init__(by_area)
        self.bandwidth = bandwidth

    def context(self, clouds: Sequence[np.ndarray], faces: Faces, bases: Bases) -> State:
        vectors = np.array(bases.vectors(clouds, faces, self.bandwidth), float)
        gram = vectors.mT @ (self._weights(clouds, faces)[0][..., None] * vectors)
        change = np.linalg.inv(np.linalg.cholesky(gram)).mT
        fields = _zeros(len(clouds), self.bandwidth) | {"basis": vectors @ change}
        return fields | self._more(clouds, faces, bases, change)

    def expand(self, state: State, coefficients: tf.Tensor) -> tf.Tensor:
        return tf.matmul(state["basis"], coefficients)

    def _more(
        self, clouds: Sequence[np.ndarray], faces: Faces, bases: Bases, change: np.ndarray
    ) -> State:
        """Further fields. `change` leads from coefficients to those of the eigenfunctions."""
        return {}


class GentleBand(Band):
    """A band in which |u|² also counts the change of curvature, to first order."""

    def expand(self, state: State, coefficients: tf.Tensor) -> tf.Tensor:
        return super().expand(state, self._plain(state, coefficients))

    def norm(self, state: State, coefficients: tf.Tensor) -> tf.Tensor:
        return length(self._plain(state, coefficients))

    def _plain(self, state: State, coefficients: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(coefficients, (-1, 3 * self.bandwidth, 1))
        return tf.reshape(tf.matmul(state["mixing"], flat), (-1, self.bandwidth, 3))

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
