"""Times every public feature beside its floor, through the API, the commands and the examples."""

import argparse
import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import robust_laplacian
from scipy.sparse.linalg import eigsh
from scipy.spatial import KDTree

from benchmarks.common import best_time, heading, row, timed
from isorobust import attacks, defenses, spectral
from isorobust.data import built_in_animals, built_in_shapes, write_shape
from isorobust.estimators import Estimator
from isorobust.evaluation import metrics
from isorobust.models import MomentNet, load_pretrained

SIZES = (4, 1024), (40, 1024), (40, 128), (1, 20_000)
TURN = {"max_angle": np.pi / 16}
ATTACKS = {
    "TSI": TURN,
    "CTRI": TURN | {"max_samples": 10, "max_iter": 50},
    "WorstCaseRotation": TURN,
    "MinimalStretch": TURN,
    **{name: {} for name in "CarliniWagner SpectralAttack PGD PointDrop PointAdd".split()},
    "UniversalSpectralAttack": {},
}
EXAMPLES = Path(__file__).parents[1] / "examples"


class Metered(Estimator):
    """Adds up the time spent in the model's passes, which is an attack's floor."""

    seconds = 0.0

    def feedback(self, *arguments):
        seconds, result = timed(super().feedback, *arguments)
        self.seconds += seconds
        return result

    def predict(self, *arguments, **options):
        seconds, result = timed(super().predict, *arguments, **options)
        self.seconds += seconds
        return result


def clouds(count: int, points: int, seed: int = 77) -> np.ndarray:
    return built_in_shapes(count, points, seed).clouds


def beside(seconds: float, floor: float) -> str:
    return f"{seconds:.3g} ({seconds / floor:.1f}x)"


def api_attacks() -> None:
    titles = (f"{count} × {points:,}" for count, points in SIZES)
    heading("Seconds (over those in PointNet)", "Attack", "First call, 1 × 1,024", *titles)
    model = load_pretrained()
    victim = Metered(model)
    for count, points in SIZES:
        for size, score in (points, False), (points, "margin"), (points, "odds"), (0, "margin"):
            x = clouds(min(count, 21), size or points + min(512, points // 2))
            victim.predict(x)
            victim.feedback(x, np.zeros(len(x), "int32"), np.zeros(len(x), bool), score)
    for name, settings in ATTACKS.items():
        make = functools.partial(getattr(attacks, name), verbose=False, **settings)
        cells, attack = [f"{timed(make(model).generate, clouds(1, 1024))[0]:.1f}"], make(victim)
        attack.generate(clouds(1, 128, seed=0))
        for size in SIZES:
            victim.seconds = 0.0
            cells.append(beside(timed(attack.generate, clouds(*size))[0], victim.seconds))
        row(f"`{name}`", *cells)


def api_others() -> None:
    def peer_spectra(x):
        for stiffness, mass in (robust_laplacian.point_cloud_laplacian(c) for c in x.astype(float)):
            eigsh(stiffness, 31, mass, sigma=-1e-6)

    def both_ways(x):
        for first, second in zip(x, x + 0.01, strict=True):
            KDTree(first).query(second), KDTree(second).query(first)

    victim = Estimator(load_pretrained())
    smoothing = defenses.RotationSmoothing(victim, samples=8, selection_samples=8, verbose=False)
    features = {
        "`eigenvalues` of clouds": (
            spectral.eigenvalues,
            "robust-laplacian, `eigsh`",
            peer_spectra,
        ),
        "`chamfer`": (lambda x: metrics.chamfer(x + 0.01, x), "`KDTree`", both_ways),
        "`SOR`": (defenses.SOR(), "`KDTree`", lambda x: [KDTree(c).query(c, 3) for c in x]),
        "`certify`, 16 votes": (
            smoothing.certify,
            "the passes",
            lambda x: victim.predict(x.repeat(16, 0)),
        ),
    }
    titles = (f"{count} × {points:,}" for count, points in SIZES)
    heading("Seconds (over the floor or peer)", "Feature", "Beside", *titles)
    for name, (ours, label, floor) in features.items():
        ours(clouds(1, 128)), floor(clouds(1, 128))
        times = ([best_time(f, clouds(*size), repeats=2) for f in (ours, floor)] for size in SIZES)
        row(name, label, *(beside(*pair) for pair in times))

    model, x, y = MomentNet(40), clouds(32, 256), np.arange(32)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True), jit_compile=True)
    attack = attacks.PGD(model, max_iter=7)
    trainer, task = (
        defenses.AdversarialTrainer(model, attack),
        (np.int32(y[:16]), np.zeros(16, bool)),
    )
    ours = best_time(trainer.train_on_batch, x, y)
    (victim := Estimator(model)).prepare(x)
    floor = best_time(model.train_on_batch, x, y) + 8 * best_time(
        victim.feedback, x[:16], *task, True
    )
    print(f"\nA step of adversarial training, over Keras' and its passes: {beside(ours, floor)}")


def programs() -> None:
    def run(*arguments: str) -> float:
        quietly = {"cwd": folder, "check": True, "capture_output": True}
        return timed(subprocess.run, [sys.executable, *arguments], **quietly)[0]

    heading("Whole programs", "Command", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        animals, shapes = built_in_animals(6, seed=77), built_in_shapes(64, 128, 77)
        for name, index in ("a.off", 0), ("b.off", 5):
            write_shape(Path(folder, name), animals.vertices[index], animals.faces)
        write_shape(Path(folder, "large.ply"), clouds(1, 20_000)[0])
        np.savez(Path(folder, "set.npz"), points=shapes.clouds, labels=shapes.labels)
        one_pass = "import isorobust.models as m, numpy; m.load_pretrained()(numpy.ones((1, 9, 3)))"
        row("Start, load PointNet, one pass", f"{run('-c', one_pass):.1f}")
        for command in (
            "--help",
            "audit --data a.off --out one",
            "audit",
            "audit --model chebnet --attacks CarliniWagner,SpectralAttack --out meshes",
            "train --data set.npz --epochs 2",
            "spectrum a.off",
            "spectrum large.ply",
            "isospectralize a.off --target b.off",
        ):
            row(f"`isorobust {command}`", f"{run('-m', 'isorobust', *command.split()):.1f}")
        for name in options.examples:
            row(f"`examples/{name}.py`", f"{run(str(EXAMPLES / f'{name}.py')):.1f}")


PARTS = {part.__name__: part for part in (api_attacks, api_others, programs)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    usual = "attack heat_maps p_rotation jitter drum shape_from_spectrum style_transfer exploration"
    parser.add_argument("--examples", nargs="*", default=usual.split())
    options = parser.parse_args()
    for part in options.parts:
        PARTS[part]()
