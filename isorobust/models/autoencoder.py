"""Shape from spectrum (Marin, Rampini, Castellani, Rodolà, Ovsjanikov and Melzi, 3DV 2020)."""

from typing import Any, Self

import keras
import numpy as np
from keras import layers, ops
from scipy.spatial import KDTree

from isorobust.geometry import Tensor
from isorobust.geometry.alignment import aligned
from isorobust.geometry.distances import root, squared_gaps
from isorobust.models.layers import PointwiseBlock

MAP_WIDTHS = (80, 160, 320, 640, 320, 160, 80)
STYLE_STEPS = 10
# Half precision is too coarse for coordinates, and for the differences of `style_transfer`.
FLOAT32: dict[str, Any] = {"dtype": "float32"}


@keras.saving.register_keras_serializable("isorobust")
class SpectralAutoencoder(keras.Model):
    """An autoencoder D(E(X)), with maps π from spectra to its codes and ρ back.

    `fit(shapes, spectra)` minimises |D(E(X)) − X|²/n + α·(|π(λ) − E(X)|² + |ρ(E(X)) − λ|²)/k. X is
    in units of the training shapes' spread, and λ is the standardised logarithm, so no setting
    depends on the unit of length. The methods take one shape or spectrum, or a batch.

    Args:
        num_vertices: n, of the decoded shapes.
        k: Non-zero eigenvalues in a spectrum.
        latent: The length of a code.
        clouds: Whether shapes are clouds in any order and of any size. The first term is then the
            mean distance to the nearest point, unsquared, added up both ways.
        alpha: α.
        encoder: Your own E, from standardised shapes `(B, N, 3)` to `(B, latent)`.
        decoder: Your own D, from `(B, latent)` to standardised shapes `(B, n, 3)`.
    """

    def __init__(
        self,
        num_vertices: int,
        k: int = 30,
        latent: int = 30,
        *,
        clouds: bool = False,
        alpha: float = 0.1,
        encoder: keras.Layer | None = None,
        decoder: keras.Layer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | FLOAT32)
        self.num_vertices, self.k, self.latent = int(num_vertices), int(k), int(latent)
        self.clouds, self.alpha = clouds, alpha
        self.encoder = _encoder(clouds, latent) if encoder is None else encoder
        self.decoder = _decoder(num_vertices, latent) if decoder is None else decoder
        self.pi, self.rho = _map(k, latent), _map(latent, k)
        fixed = {"initializer": "zeros", "trainable": False}
        self.centre = self.add_weight((1 if clouds else num_vertices, 3), name="centre", **fixed)
        self.spread = self.add_weight((), name="spread", **fixed)
        self.log_mean = self.add_weight((k,), name="log_mean", **fixed)
        self.log_spread = self.add_weight((k,), name="log_spread", **fixed)
        code = self.encoder(keras.Input((None if clouds else num_vertices, 3)))
        found = code.shape[1:], self.decoder(keras.Input((latent,))).shape[1:]
        if found != ((latent,), (num_vertices, 3)):
            raise ValueError(
                f"The encoder must give ({latent},) and the decoder ({num_vertices}, 3) for each "
                f"shape. They give {found[0]} and {found[1]}."
            )
        self.built = True

    def adapt(self, shapes: Any, spectra: Any) -> None:
        """Learns the standardisation. The first `fit` on arrays does that by itself."""
        shapes, logs = self._shapes(shapes), np.log(self._spectra(spectra))
        centre = shapes.mean(axis=(0, 1) if self.clouds else 0).reshape(-1, 3)
        self.centre.assign(centre)
        self.spread.assign(np.sqrt(3 * np.mean((shapes - centre) ** 2)) or 1.0)
        self.log_mean.assign(logs.mean(axis=0))
        self.log_spread.assign(np.maximum(logs.std(axis=0), 1e-4))

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Keras' `fit`, on shapes `(B, N, 3)` and their spectra `(B, k)`. It needs no loss."""
        if y is not None:
            x, y = self._shapes(x), self._spectra(y)
        if not float(self.spread.numpy()):
            if y is None:
                raise ValueError("Call fit(shapes, spectra). For a dataset, call adapt first.")
            self.adapt(x, y)
        return super().fit(x, y, *args, **kwargs)

    def call(self, shapes: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        """The reconstructions and the codes."""
        codes = self.encoder((shapes - self.centre) / self.spread, training=training)
        return self.decoder(codes, training=training) * self.spread + self.centre, codes

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:  # fmt: skip
        (decoded, codes), spectra = y_pred, self._standardised(y)
        decoded, shapes = decoded / self.spread, ops.cast(x, "float32") / self.spread
        if self.clouds:
            pairs = (decoded, shapes), (shapes, decoded)
            error = sum(ops.mean(root(squared_gaps(*pair)), axis=1) for pair in pairs)
        else:
            error = 3 * ops.mean(ops.square(decoded - shapes), axis=(1, 2))
        for mapping, source, goal in (self.pi, spectra, codes), (self.rho, codes, spectra):
            misses = ops.square(mapping(source, training=training) - goal)
            error += self.alpha / self.k * ops.sum(misses, axis=1)
        return ops.mean(error * (1 if sample_weight is None else sample_weight)) + sum(self.losses)

    def shape_from_spectrum(self, spectrum: Any) -> np.ndarray:
        """D(π(λ)), `(n, 3)`. Subdivide a coarse mesh to about n vertices before its eigensolve."""
        codes = self.pi(self._standardised(self._spectra(spectrum)))
        return self._decoded(codes).reshape(*np.shape(spectrum)[:-1], self.num_vertices, 3)

    def spectrum_of(self, shape: Any) -> np.ndarray:
        """ρ(E(X)), `(k,)`: an estimate with no eigensolver, which suits sparse, noisy clouds."""
        logs = self.rho(self._encoded(shape)) * self.log_spread + self.log_mean
        return ops.convert_to_numpy(ops.exp(logs)).reshape(*np.shape(shape)[:-2], self.k)

    def style_transfer(self, spectrum: Any, pose: Any, weight: float = 1.0) -> np.ndarray:
        """A shape with the build that `spectrum` describes, in the pose of the shape `pose`.

        It minimises |λ − ρ(v)|² + `weight`·|v − v₀|² by Gauss-Newton, and decodes v. The published
        v₀ is E(pose), from which a distant build is out of reach. Here it encodes D(π(λ)) plus the
        part of `pose` that its own spectrum does not explain.
        """
        goal = ops.convert_to_numpy(self._standardised(self._spectra(spectrum)))
        posed = self._encoded(pose)
        unexplained = self._decoded(posed) - self._decoded(self.pi(self.rho(posed)))
        start = ops.convert_to_numpy(self._encoded(self._decoded(self.pi(goal)) + unexplained))
        batch = np.broadcast_shapes(np.shape(spectrum)[:-1], np.shape(pose)[:-2])
        codes, identity = start.copy(), np.eye(self.latent)
        # Differences need no back end's gradients, and a code has only a few dozen entries.
        probes = 0.01 * np.vstack([identity, -identity])
        for _ in range(STYLE_STEPS):
            around = self.rho((codes[:, None] + probes).reshape(-1, self.latent))
            above, below = np.split(
                ops.convert_to_numpy(around).reshape(len(codes), -1, self.k), 2, 1
            )
            slopes, misses = (above - below) / 0.02, (above + below).mean(axis=1) / 2 - goal
            gradient = slopes @ misses[..., None] + weight * (codes - start)[..., None]
            codes -= np.linalg.solve(slopes @ slopes.mT + weight * identity, gradient)[..., 0] / 2
        return self._decoded(codes).reshape(*batch, self.num_vertices, 3)

    def interpolate(self, first: Any, second: Any, steps: int = 5) -> np.ndarray:
        """Shapes `(steps, n, 3)` whose spectra lead from `first` to `second` in equal ratios."""
        start, end = self._spectra([first, second])
        return self.shape_from_spectrum(np.geomspace(start, end, steps))

    def rescale_band(self, spectrum: Any, band: slice, factor: float) -> np.ndarray:
        """The shape whose spectrum has `spectrum[band]` multiplied by `factor`."""
        changed = np.array(spectrum, float)
        changed[..., band] *= factor
        return self.shape_from_spectrum(np.sort(changed))

    def match(
        self, first: Any, first_spectrum: Any, second: Any, second_spectrum: Any
    ) -> np.ndarray:
        """For each vertex of `first`, the index of its counterpart in `second`.

        The two may have any sampling and orientation. Each is laid on the shape that its spectrum
        decodes to, and those share their vertex order.
        """
        decoded = self.shape_from_spectrum([first_spectrum, second_spectrum])
        first, second = map(aligned, (np.asarray(first), np.asarray(second)), decoded)
        return KDTree(second).query(decoded[1][KDTree(decoded[0]).query(first)[1]])[1]

    def _encoded(self, shapes: Any) -> Tensor:
        return self.encoder((self._shapes(shapes) - self.centre.numpy()) / self._unit())

    def _decoded(self, codes: Tensor) -> np.ndarray:
        return ops.convert_to_numpy(self.decoder(codes) * self._unit() + self.centre)

    def _unit(self) -> float:
        if not (spread := float(self.spread.numpy())):
            raise RuntimeError("This autoencoder is untrained: call fit(shapes, spectra).")
        return spread

    def _standardised(self, spectra: Tensor) -> Tensor:
        return (ops.log(ops.cast(spectra, "float32")) - self.log_mean) / self.log_spread

    def _shapes(self, shapes: Any) -> np.ndarray:
        shapes = np.asarray(shapes, np.float32)
        size = shapes.shape[-2:-1] if self.clouds else (self.num_vertices,)
        if shapes.shape[-2:] != (*size, 3) or not np.isfinite(shapes).all():
            wanted = "N" if self.clouds else self.num_vertices
            raise ValueError(f"Shapes must be finite and (B, {wanted}, 3), not {shapes.shape}.")
        return shapes.reshape(-1, *size, 3)

    def _spectra(self, spectra: Any) -> np.ndarray:
        spectra = np.asarray(spectra, np.float32)
        if spectra.shape[-1:] != (self.k,):
            raise ValueError(f"A spectrum must have {self.k} eigenvalues, not {spectra.shape}.")
        if not (spectra > 1e-8 * spectra.max(initial=0)).all():
            raise ValueError("Eigenvalues must be finite and above 0: leave out the zero mode.")
        return spectra.reshape(-1, self.k)

    def get_config(self) -> dict[str, Any]:
        names = ("name", "num_vertices", "k", "latent", "clouds", "alpha", "encoder", "decoder")
        return {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in names}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{name: keras.saving.deserialize_keras_object(v) for name, v in config.items()})


def _encoder(clouds: bool, latent: int) -> keras.Model:
    if clouds:
        front = [PointwiseBlock(64, **FLOAT32), PointwiseBlock(128, pool=True, **FLOAT32)]
        widths = [64, latent]
    else:
        front, widths = [layers.Flatten(**FLOAT32)], [300, 200, latent]
    return _chain(*front, *(_dense(units, "tanh") for units in widths))


def _decoder(num_vertices: int, latent: int) -> keras.Model:
    hidden = keras.Input((latent,)), _dense(200, "tanh"), _dense(3 * num_vertices)
    return _chain(*hidden, layers.Reshape((num_vertices, 3), **FLOAT32))


def _map(inputs: int, outputs: int) -> keras.Model:
    hidden = [_dense(units, "selu", kernel_initializer="lecun_normal") for units in MAP_WIDTHS]
    return _chain(keras.Input((inputs,)), *hidden, _dense(outputs))


def _dense(units: int, activation: str | None = None, **options: Any) -> keras.Layer:
    return layers.Dense(units, activation, **options, **FLOAT32)


def _chain(*parts: Any) -> keras.Model:
    model = keras.Sequential(list(parts))
    model.dtype_policy = "float32"  # It would cast its input to the global policy's type.
    return model
