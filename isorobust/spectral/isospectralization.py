"""From a spectrum to a shape (Cosmo, Panine, Rampini, Ovsjanikov, Bronstein and Rodolà, 2019)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from isorobust import settings
from isorobust.spectral.conjugate_gradient import ConjugateGradient
from isorobust.spectral.laplacian import Laplacian
from isorobust.spectral.levenberg_marquardt import LevenbergMarquardt
from isorobust.spectral.parallel import on_all_cores
from isorobust.spectral.problem import Problem
from isorobust.spectral.regularisers import Planar, Spatial
from isorobust.spectral.spectra import checked_spectrum, eigenvalues, laplacian_of
from isorobust.spectral.surface import checked_vertices

PLANAR_RESTARTS, SPATIAL_RESTARTS = 23, 2
# The shapes form in rounds, and the best third of them goes on to the next.
ROUNDS = 3
# A solid's size says much about the shape, so it is rescaled only past this factor in λ.
OTHER_SIZE = 1.25
# The search aims this far inside the tolerance, since its eigenvalues are rough.
AIM = 0.9
# A cloud's triangles change as it moves, so it may need further rounds with the new ones.
CLOUD_ROUNDS = 8
# On smaller shapes, threads spend more time waiting for the interpreter than they save.
THREADED_NODES = 900

Solver = LevenbergMarquardt | ConjugateGradient


@dataclasses.dataclass(frozen=True, eq=False)
class Isospectralization:
    """What `isospectralize` found.

    Attributes:
        vertices: In the order and with the columns of those given. The faces are the same.
        eigenvalues: Of `vertices`, from a fresh solve.
        error: The largest |λ/μ − 1| among those.
        converged: Whether `error` is within the tolerance.
        history: The error before the first step from the chosen start, and after each.
    """

    vertices: np.ndarray = dataclasses.field(repr=False)
    eigenvalues: np.ndarray = dataclasses.field(repr=False)
    error: float
    converged: bool
    history: np.ndarray = dataclasses.field(repr=False)


def isospectralize(
    vertices: Any,
    faces: Any,
    target: Any,
    *,
    tolerance: float = 0.005,
    restarts: int | None = None,
    bandwidth: int | None = None,
    smoothness: float = 1.0,
    volume: float = 1.0,
    rescale: bool = True,
    solver: str | None = None,
    loss: Callable[[Any, Any], Any] | None = None,
    max_iter: int = 200,
    seed: int = 0,
) -> Isospectralization:
    """Deforms a shape until its eigenvalues λ are the `target` μ.

    Many shapes share a spectrum. This prefers one that is smooth and near the start. A flat mesh
    stays in its plane, and none of its triangles flips.

    Args:
        vertices: The start, `(N, 3)` or `(N, 2)`. One constant coordinate makes it flat.
        faces: Triangles `(F, 3)`, or None for a cloud.
        target: The smallest non-zero eigenvalues, as `eigenvalues` gives them.
        tolerance: The search ends once every |λ/μ − 1| is within this.
        restarts: Randomly bent starts to try beside the given one. The lowest objective wins. By
            default 23 for a flat mesh, and otherwise 2.
        bandwidth: If given, vertices move only in that many non-constant eigenfunctions.
        smoothness: Scales the penalty on a rough displacement or, if flat, on a long, bent border
            and distorted triangles.
        volume: Scales the reward for the volume of a closed mesh.
        rescale: Whether the start is first scaled to the size that `target` implies. A solid is
            only if that is more than about 12% off.
        solver: `"lm"` (Levenberg-Marquardt), or `"cg"` (conjugate gradient), as a `loss` needs.
        loss: `loss(eigenvalues, vertices)`, from float64 TensorFlow tensors to a scalar. It
            replaces ½·mean(((λ − μ)/μ)²).
        max_iter: The most steps after the shape has formed.
        seed: Of the restarts.

    >>> from isorobust.geometry.meshes import sphere
    >>> ball, faces = sphere(2)
    >>> egg = eigenvalues(ball * (1, 1, 1.3), faces, k=8)
    >>> isospectralize(ball, faces, egg, restarts=0).error < 0.005
    True
    """
    target, given = checked_spectrum(target), checked_vertices(vertices)
    options = _Options(tolerance, bandwidth, smoothness, volume, solver, loss, max_iter, seed)
    is_planar = faces is not None and not np.ptp(given, axis=0).all()
    if restarts is None:
        restarts = PLANAR_RESTARTS if is_planar else SPATIAL_RESTARTS
    settings.require(settings.WHOLE, restarts=restarts)
    growth = np.exp(np.log(eigenvalues(given, faces, len(target)) / target).mean())
    if not rescale or (not is_planar and 1 / OTHER_SIZE < growth < OTHER_SIZE):
        growth = 1.0

    shape, history = given[:, : np.shape(vertices)[1]], tuple[float, ...]()
    for attempt in range(1 if faces is not None or loss else CLOUD_ROUNDS):
        frame = _Frame(shape, faces, 1.0 if attempt else growth)
        if attempt:  # The shape has formed, and only its eigenvalues are still off.
            unbiased = dataclasses.replace(options, smoothness=0, volume=0)
            search = _searches(frame, target, unbiased, is_planar, restarts=0)[0]
        else:
            search = _best_formed(_searches(frame, target, options, is_planar, restarts), options)
        found = on_all_cores(search.finish, [AIM * tolerance], [max_iter])[0]
        shape, history = frame.placed(found.operator.points), history + found.history
        values = eigenvalues(shape, faces, len(target))
        if (error := float(np.abs(values / target - 1).max())) <= tolerance:
            break
    return Isospectralization(shape, values, error, error <= tolerance, np.array(history))


@dataclasses.dataclass(frozen=True)
class _Options:
    tolerance: float = settings.amount(0, zero_allowed=True)
    bandwidth: int | None = settings.optional(settings.POSITIVE_WHOLE)
    smoothness: float = settings.amount(0, zero_allowed=True)
    volume: float = settings.amount(0, zero_allowed=True)
    solver: str | None = settings.choice(None, "lm", "cg")
    loss: Callable[[Any, Any], Any] | None = None
    max_iter: int = settings.count(0, least=0)
    seed: int = settings.count(0, least=0)

    def __post_init__(self) -> None:
        settings.check(self)
        if self.loss and self.solver == "lm":
            raise ValueError("A loss of your own needs solver='cg'.")


class _Frame:
    """Leads from the user's vertices to nodes about the origin, at unit area, and back."""

    def __init__(self, shape: np.ndarray, faces: Any, growth: float) -> None:
        self.shape, self.columns = checked_vertices(shape), shape.shape[1]
        # A constant coordinate goes last, and stays as it is.
        is_constant = np.ptp(self.shape, axis=0) == 0
        self.order, self.axes = np.argsort(is_constant, kind="stable"), 3 - is_constant.any()
        given = laplacian_of(self.shape[:, self.order], faces)
        self.size = np.sqrt(given.mass.sum())
        self.unit = self.size * np.sqrt(growth)
        self.start = Laplacian(given.surface, (given.points - given.points.mean(0)) / self.size)

    def placed(self, points: np.ndarray) -> np.ndarray:
        moved = self.start.surface.spread @ (points * self.unit - self.start.points * self.size)
        moved[:, self.axes :] = 0
        return (self.shape + moved[:, np.argsort(self.order)])[:, : self.columns]

    def loss_on_nodes(
        self, loss: Callable[[Any, Any], Any], values: np.ndarray, points: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        import tensorflow as tf

        inputs = tf.constant(values / self.unit**2), tf.constant(self.placed(points))
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            value = loss(*inputs)
        if not tf.is_tensor(value) or value.shape.rank or not np.isfinite(value):
            raise ValueError(f"The loss must return one finite TensorFlow scalar, not {value!r}.")
        slopes = tape.gradient(value, inputs, unconnected_gradients="zero")
        to_values, to_shape = (tf.convert_to_tensor(slope).numpy() for slope in slopes)
        to_points = self.start.surface.spread.T @ checked_vertices(to_shape)[:, self.order]
        return float(value), to_values / self.unit**2, to_points * self.unit


def _searches(
    frame: _Frame, target: np.ndarray, options: _Options, is_planar: bool, restarts: int
) -> list[Solver]:
    """One from the given start, and one from each bent copy of it."""
    start, weight, volume = frame.start, options.smoothness, options.volume
    penalty = Planar(start, weight) if is_planar else Spatial(start, weight, volume)
    problem = Problem(start, target * frame.unit**2, penalty, frame.axes, options.bandwidth)

    def solver(number: int) -> Solver:
        generator = np.random.default_rng([options.seed, number])
        points = problem.shaken(generator) if number else start.points
        if options.loss is not None:
            loss = functools.partial(frame.loss_on_nodes, options.loss)
            return ConjugateGradient(problem, points, loss)
        return (ConjugateGradient if options.solver == "cg" else LevenbergMarquardt)(
            problem, points
        )

    return on_all_cores(solver, range(1 + restarts), worth_it=start.surface.size >= THREADED_NODES)


def _best_formed(searches: list[Solver], options: _Options) -> Solver:
    given = searches[0].estimate
    is_large = given.operator.surface.size >= THREADED_NODES
    for _ in range(ROUNDS if options.loss or given.history[0] > options.tolerance else 0):
        ranking = np.argsort(on_all_cores(lambda each: each.form(), searches, worth_it=is_large))
        searches = [searches[place] for place in ranking[: -(-len(searches) // 3)]]
    return searches[0]
