"""One change of spectrum for many shapes (Rampini, Pestarini, Cosmo, Melzi and Rodolà, 2021)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm.auto import tqdm

from isorobust import settings, storage
from isorobust.attacks import inputs
from isorobust.attacks.displacement import SurfaceAttack, SurfaceResult
from isorobust.attacks.joint_fit import JointFit, rms
from isorobust.attacks.search import Search, State
from isorobust.data.dataset import at_rows
from isorobust.devices import naming_batch_size
from isorobust.estimators.estimator import Faces
from isorobust.geometry.meshes import checked_faces_of_each
from isorobust.geometry.padding import real_rows, real_rows_at
from isorobust.spectral import eigenvalues
from isorobust.spectral.band import BandShape
from isorobust.spectral.parallel import on_all_cores

KIND, VERSION = "universal perturbation", 1
# The share of the steps that steer ρ, and how many budgets those steps add up to.
STEERING, TRAVEL = 0.4, 3.0


@dataclasses.dataclass(frozen=True, eq=False)
class UniversalResult(SurfaceResult):
    """A `SurfaceResult` of shapes whose eigenvalues went from λ to about λ·(1 + ρ).

    Attributes:
        spectral_error: `(B,)`, the root mean square of (λ′ − λ·(1 + ρ))/λ, with the targets sorted
            and λ′ from an exact solve on `x_adv`. NaN where a shape was not attacked.
    """

    spectral_error: np.ndarray


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class UniversalSpectralAttack(SurfaceAttack):
    """Fits one ρ to a set of shapes, each of which bends in its own band to λ·(1 + ρ).

    The shapes are best of one class. They need not share faces or a number of vertices. First ρ is
    steered so that `apply` alone fools them, which is what carries over to other shapes. Then each
    shape is corrected, as little as fools the model.

    Args:
        k: How many non-zero eigenvalues ρ changes.
        bandwidth: How many non-constant eigenfunctions a shape bends in.
        eps: The budget of the steering: the root mean square of log(1 + ρ).
        kappa: How far past the boundary to go, in logits.
        max_iter: Steps, each with a rough eigensolve and up to six passes for each shape. Those
            that are not fooled by then get twice as many more.

    Attributes:
        noise: ρ, `(k,)`, after `generate` or `load`.
        fooling_rate: The share of the shapes attacked in the last call that were fooled.
    """

    k: int = settings.count(40, least=1)
    bandwidth: int = settings.count(40, least=1)
    eps: float = settings.amount(0.2, zero_allowed=True)
    kappa: float = settings.amount(0.0, zero_allowed=True)
    max_iter: int = settings.count(15, least=1)

    result_type = UniversalResult
    trains = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.noise: np.ndarray | None = None
        self.fooling_rate: float | None = None

    @property
    def measure(self) -> str:
        return "L2 norm"

    def run(
        self, x: Any, y: Any = None, faces: Any = None, *, progress: tqdm | None = None
    ) -> SurfaceResult:
        """Fits `noise` anew to all of these shapes together, and returns them deformed."""
        clouds, faces, labels = self._inputs(x, y, faces)
        x_adv, found = self._blank(clouds), self.untouched(len(clouds))
        clean = self._predict(clouds, faces, range(len(clouds)))
        labels = clean if labels is None else labels
        found |= {"label": labels, "clean_prediction": clean, "prediction": clean.copy()}
        found["attacked"] = ~self._fooled(clean, labels)
        if len(rows := np.flatnonzero(found["attacked"])):
            group = at_rows(clouds, rows), at_rows(x_adv, rows), at_rows(faces, rows), labels[rows]
            for name, values in self._fit(*group, quiet=progress is not None).items():
                found[name][rows] = values
        if progress is not None:
            progress.update(len(clouds))
        result = self._result(x, x_adv, found)
        self.fooling_rate = result.success_rate
        return result

    def apply(self, x: Any, faces: Any = None) -> Any:
        """Deforms any shapes to λ·(1 + ρ), without asking the model. They come as for `run`."""
        change, clouds = np.log1p(self._fitted()), inputs.as_clouds(x)
        faces, x_adv = checked_faces_of_each(inputs.on_host(faces), clouds), self._blank(clouds)

        def deform(row: int) -> None:
            vertices = self._shape(clouds, faces, row, len(change)).deformed(change)
            x_adv[row][...] = self._attempt(clouds, faces, row, vertices)

        on_all_cores(deform, range(len(clouds)))
        return inputs.like(x, x_adv)

    def save(self, path: storage.PathLike) -> None:
        """Writes ρ and its bandwidth as an `.npz` file."""
        arrays = {"noise": self._fitted(), "bandwidth": self.bandwidth}
        storage.save_arrays(path, KIND, VERSION, arrays)

    def load(self, path: storage.PathLike) -> None:
        """Takes ρ, `k` and `bandwidth` from a file of `save`."""
        arrays = storage.load_arrays(path, KIND, VERSION)
        self.set_params(k=len(arrays["noise"]), bandwidth=int(arrays["bandwidth"]))
        self.noise = arrays["noise"]

    def plot(self) -> Any:
        """ρ against the eigenvalue's index, as a Matplotlib figure."""
        from isorobust.pictures import change_plot

        return change_plot(self._fitted())

    def _fitted(self) -> np.ndarray:
        if self.noise is None:
            raise RuntimeError("There is no ρ yet: call generate or load first.")
        noise = np.asarray(self.noise, float)
        if noise.ndim != 1 or not (np.isfinite(noise) & (noise > -1)).all():
            raise ValueError("noise must be finite numbers (k,) above -1.")
        return noise

    def _shape(self, clouds: Any, faces: Faces, row: int, k: int) -> BandShape:
        try:
            points = clouds[row][real_rows_at(clouds, faces, row), :3]
            return BandShape(points, faces and faces[row], k, self.bandwidth)
        except ValueError as error:
            raise ValueError(f"Shape {row}: {error}") from error

    def _attempt(self, clouds: Any, faces: Faces, row: int, vertices: np.ndarray) -> np.ndarray:
        """A clean shape with these vertices, within the bounds, in place of its real points."""
        clean, attempt = clouds[row][:, :3], np.array(clouds[row], float)
        attempt[real_rows_at(clouds, faces, row), :3] = vertices
        if bounds := self._bounds():
            low, high = np.minimum(bounds[0], clean), np.maximum(bounds[1], clean)
            attempt[:, :3] = attempt[:, :3].clip(low, high)
        return attempt

    def _fit(self, clouds: Any, x_adv: Any, faces: Faces, labels: np.ndarray, quiet: bool) -> State:
        """Writes each shape's best attempt into the views `x_adv`."""
        rows, real = np.arange(len(clouds)), real_rows(clouds, faces)
        shapes = on_all_cores(lambda row: self._shape(clouds, faces, row, self.k), rows)

        def ask(rows: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
            attempts = [self._attempt(clouds, faces, row, shapes[row].vertices) for row in rows]
            margins, slopes = self._pass(attempts, at_rows(faces, rows), labels[rows])
            return margins, [slope[real[row]] for row, slope in zip(rows, slopes, strict=True)]

        fit, steering = JointFit(shapes, ask), int(STEERING * self.max_iter) if self.eps else 0
        options = {"delay": 2, "disable": quiet or not self.verbose}
        for step in tqdm(range(self.max_iter), type(self).__name__, **options):
            if step < steering:
                fit.steer(self.eps * TRAVEL / steering, self.eps)
            else:
                fit.correct()
        for _ in range(2 * self.max_iter):
            if fit.fooled.all():
                break
            fit.correct_failures()
        for row, vertices in enumerate(fit.best):
            x_adv[row][...] = self._attempt(clouds, faces, row, vertices)

        before = np.array([shape.clean_values for shape in shapes])
        after = eigenvalues([x_adv[row][real[row], :3] for row in rows], faces, self.k)
        self.noise = np.mean(after / before, axis=0) - 1
        misses = (after - np.sort(before * (1 + self.noise))) / before
        return {
            "prediction": self._predict(x_adv, faces, rows),
            "queries": fit.passes + 2,
            "distortion": [np.linalg.norm(a - b) for a, b in zip(x_adv, clouds, strict=True)],
            "spectral_error": rms(misses),
        }

    def _pass(self, clouds: Any, faces: Faces, labels: np.ndarray) -> tuple[np.ndarray, list[Any]]:
        margins, gradients = np.zeros(len(clouds)), dict[int, np.ndarray]()
        for rows in self._victim.groups(clouds, faces, self.batch_size):
            batch, given = np.float32(at_rows(clouds, rows)), self._victim.faces_at(faces, rows)
            goal = labels[rows].astype(np.int32), np.full(len(rows), self.targeted)
            with naming_batch_size(self.batch_size):
                feedback = self._victim.feedback(batch, *goal, True, given)
            margins[rows] = feedback.margin + self.kappa
            gradients |= dict(zip(rows, feedback.gradient.numpy()[..., :3], strict=True))
        return margins, at_rows(gradients, range(len(clouds)))

    def _unperturbed(self, count: int) -> State:
        return super()._unperturbed(count) | {"spectral_error": np.full(count, np.nan)}

    def _findings(self, state: State) -> State:
        return state

    def _searches(self) -> Sequence[Search]:
        return []

    def _perturb(self, clouds: tf.Tensor, state: State) -> tf.Tensor:
        raise NotImplementedError("The shapes are coupled, so `run` has a loop of its own.")
