"""The isometry attacks beside the published procedure, batched PyTorch and a dense grid."""

import argparse
import functools
import itertools

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks import baselines
from benchmarks.common import heading, in_fresh_process, peak_gb, row, timed
from benchmarks.victims import VICTIMS, modelnet40_test
from isorobust.attacks import CTRI, TSI, MinimalStretch, WorstCaseRotation
from isorobust.estimators import Estimator
from isorobust.geometry.angles import euler_angles, in_range
from isorobust.geometry.linear import sigma, transform

SAMPLES, STEPS = 100, 1000
GRID = 9
# The attacks' constants were tuned on the clouds from this position on, and never on those before.
TUNING_START = 1000


def correct_clouds(victim: Estimator, up_axis: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = (values[: min(2 * count + 8, TUNING_START)] for values in modelnet40_test(up_axis))
    rows = np.flatnonzero(victim.predict(x) == y)[:count]
    return x[rows], y[rows]


def speed(name: str, count: int) -> None:
    model, module, up_axis = VICTIMS[name]()
    victim = Estimator(model)
    x, y = correct_clouds(victim, up_axis, count)
    batch_size = baselines.fastest_batch_size(module, x)
    batched = functools.partial(baselines.batched, batch_size=batch_size)

    def compile_passes() -> None:
        for gradient in False, True:
            victim.feedback(x[:15], y[:15].astype("int32"), np.zeros(len(x[:15]), bool), gradient)

    compiling = timed(compile_passes)[0] - timed(compile_passes)[0]
    heading(
        f"{name} PointNet, {len(x)} clouds. PyTorch is fastest in batches of {batch_size}. "
        f"Tracing and compiling the model took {compiling:.1f} s.",
        *("Range", "Attack", "Fooled", "In range", "Mean σ", "Passes", "Seconds", "Speed"),
    )

    def show(divisor, title, seconds, fooled, matrices, passes, reference_seconds) -> None:
        limits, won = np.full(3, np.pi / divisor), matrices[fooled].astype(float)
        inside = in_range(euler_angles(won, limits), limits + 1e-6).sum()
        figures = fooled.sum(), inside, f"{sigma(won).numpy().mean():.3f}", passes, f"{seconds:.1f}"
        row(f"±π/{divisor}", title, *figures, f"{reference_seconds / seconds:.1f}x")

    def baseline(divisor, title, function, steps, reference_seconds=None) -> float:
        seconds, found = timed(function, module, x, y, np.pi / divisor, SAMPLES, steps)
        show(divisor, title, seconds, *found, "", reference_seconds or seconds)
        return seconds

    def ours(divisor, cls, reference_seconds, **settings) -> None:
        attack = cls(victim, max_angle=np.pi / divisor, verbose=False, **settings)
        # The attack's own small graphs are traced on one cloud, which must reach every stage.
        for cloud in range(len(x)):
            if attack.run(x[[cloud]], y[[cloud]]).sigma.any() or cls is TSI:
                break
        getattr(attack, "reset", lambda: None)()
        seconds, result = timed(attack.run, x, y)
        passes = f"{result.queries.mean():.0f}"
        show(
            divisor,
            f"`{cls.__name__}`",
            seconds,
            result.success,
            result.matrix,
            passes,
            reference_seconds,
        )

    seconds = baseline(16, "TSI, reference", baselines.reference, 0)
    baseline(16, "TSI, batched PyTorch", batched, 0, seconds)
    ours(16, TSI, seconds, max_samples=SAMPLES)
    seconds = baseline(16, "CTRI, reference", baselines.reference, STEPS)
    baseline(16, "CTRI, batched PyTorch", batched, STEPS, seconds)
    ours(16, CTRI, seconds, max_samples=SAMPLES, max_iter=STEPS)
    ours(16, MinimalStretch, seconds)
    ours(32, MinimalStretch, baseline(32, "CTRI, reference", baselines.reference, STEPS))


def grid_fools(victim: Estimator, x: np.ndarray, y: np.ndarray, max_angle: float) -> np.ndarray:
    """Whether any of 9 x 9 x 9 rotations fools each cloud. The outermost are tried first."""
    # Over the full range, −π is π again, and θy beyond ±π/2 repeats other rotations.
    is_full = max_angle == np.pi
    outer = np.linspace(-max_angle, max_angle, GRID, endpoint=not is_full)
    middle = np.linspace(-1.4, 1.4, GRID) if is_full else outer
    grid = sorted(itertools.product(outer, middle, outer), key=np.linalg.norm, reverse=True)
    parts = np.split(Rotation.from_euler("XYZ", grid).as_matrix(), range(8, len(grid), 8))

    def fools(cloud: np.ndarray, label: int, matrices: np.ndarray) -> bool:
        turned = transform(np.tile(cloud.astype(float), (len(matrices), 1, 1)), matrices).numpy()
        task = np.full(len(matrices), label, "int32"), np.zeros(len(matrices), bool)
        return np.min(victim.feedback(turned.astype("float32"), *task, False).margin) < 0

    return np.array([any(fools(*pair, part) for part in parts) for pair in zip(x, y, strict=True)])


def strength(name: str, count: int) -> None:
    model, _, up_axis = VICTIMS[name]()
    victim = Estimator(model)
    x, y = correct_clouds(victim, up_axis, count)
    columns = "Range", "Grid fools", "`WorstCaseRotation` fools", "Only the grid", "Passes"
    heading(f"{name} PointNet, {len(x)} clouds.", *columns)
    for title, angle in ("±π/16", np.pi / 16), ("±π/8", np.pi / 8), ("full", np.pi):
        truth = grid_fools(victim, x, y, angle)
        result = WorstCaseRotation(victim, max_angle=angle, verbose=False).run(x, y)
        missed = (truth & ~result.success).sum()
        row(title, truth.sum(), result.success.sum(), missed, f"{result.queries.mean():.1f}")


def fixed_work(name: str, clouds: int, points: int) -> tuple[float, float]:
    """Seconds for 4 draws and 4 steps a cloud, and the peak memory less the data, in GB."""
    model, _, up_axis = VICTIMS[name]()
    x = modelnet40_test(up_axis)[0][:clouds].repeat(points // 1024, axis=1)
    x += np.random.default_rng(0).normal(0, 0.005, x.shape).astype("float32")
    # No cloud finishes early in so small a range.
    attack = CTRI(model, max_angle=1e-5, max_samples=4, max_iter=3, step_size=1e-7, verbose=False)
    attack.run(x[:15])
    seconds, _ = timed(attack.run, x)
    return seconds, peak_gb() - x.nbytes / 1e9


def scaling(name: str) -> None:
    heading(f"{name} PointNet.", "Clouds", "Points", "Seconds", "Against the first", "Peak GB")
    first = None
    for clouds, points in (24, 1024), (240, 1024), (24, 10240):
        seconds, peak = in_fresh_process(fixed_work, name, clouds, points)
        first = first or seconds
        row(clouds, points, f"{seconds:.2f}", f"{seconds / first:.1f}x", f"{peak:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["speed", "strength", "scaling"])
    parser.add_argument("--victims", nargs="+", default=list(VICTIMS), choices=VICTIMS)
    parser.add_argument(
        "--clouds", nargs="+", type=int, default=[48, 24], help="per victim, for speed"
    )
    parser.add_argument("--grid_clouds", type=int, default=100)
    options = parser.parse_args()
    for victim_name, cloud_count in zip(options.victims, itertools.cycle(options.clouds)):
        if "speed" in options.parts:
            speed(victim_name, cloud_count)
        if "strength" in options.parts:
            strength(victim_name, options.grid_clouds)
        if "scaling" in options.parts:
            scaling(victim_name)
