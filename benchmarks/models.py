"""The four victims beside the same networks in plain PyTorch: accuracy, speed and memory."""

import argparse
import copy

import keras
import numpy as np
import torch

from benchmarks import baselines
from benchmarks.common import best_time, heading, in_fresh_process, peak_gb, row, timed
from benchmarks.rotation import SAMPLES, correct_clouds
from benchmarks.victims import modelnet40_test, pretrained
from isorobust.attacks import CTRI, TSI
from isorobust.estimators import Estimator
from isorobust.evaluation.statistics import rate
from isorobust.evaluation.summary import percent
from isorobust.models import load_pretrained

NAMES = "pointnet", "pointnet2", "dgcnn", "rscnn"
BATCH = 8


def denser(x: np.ndarray, points: int) -> np.ndarray:
    """Our clouds have 1,024 points, so larger ones are jittered repeats."""
    x = np.tile(x, (1, -(-points // x.shape[1]), 1))[:, :points]
    return x + np.random.default_rng(0).normal(0, 0.005, x.shape).astype("float32")


def accuracy(name: str) -> None:
    x, y = modelnet40_test("z")
    row(name, percent(rate(Estimator(load_pretrained(name)).predict(x) == y)))


def passes(name: str, model: keras.Model, module: torch.nn.Module, victim: Estimator) -> None:
    x, y = (values[:BATCH] for values in modelnet40_test("z"))
    victim.prepare(x)
    trained = type(model)()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    trained.compile("adam", loss, jit_compile=True)
    learner = copy.deepcopy(module).train().requires_grad_()
    adam = torch.optim.Adam(learner.parameters())

    def ours(clouds: np.ndarray, gradient: bool) -> None:
        victim.feedback(clouds, y.astype("int32"), np.zeros(BATCH, bool), gradient)

    def theirs(clouds: torch.Tensor, gradient: bool, size: int) -> None:
        with torch.set_grad_enabled(gradient):
            for batch in clouds.split(size):
                logits = module(batch.detach().requires_grad_(gradient))
                if gradient:
                    logits[:, 0].sum().backward()

    def their_step(clouds: torch.Tensor) -> None:
        adam.zero_grad()
        torch.nn.functional.cross_entropy(learner(clouds), torch.tensor(y)).backward()
        adam.step()

    for points in 1024, 2048:
        clouds = denser(x, points)
        tensor, pairs = torch.tensor(clouds).mT.contiguous(), []
        for gradient in False, True:
            other = min(best_time(theirs, tensor, gradient, s, repeats=1) for s in (1, 2, 4, 8))
            pairs.append((best_time(ours, clouds, gradient), other))
        steps = (trained.train_on_batch, clouds, y), (their_step, tensor)
        pairs.append(tuple(best_time(*step, repeats=2) for step in steps))
        cells = (f"{1e3 * a / BATCH:.0f} / {1e3 * b / BATCH:.0f} ({b / a:.1f}x)" for a, b in pairs)
        row(name, points, *cells)


def attacks(name: str, module: torch.nn.Module, victim: Estimator, count: int, steps: int) -> None:
    x, y = correct_clouds(victim, "z", count)
    common = {"max_angle": np.pi / 16, "max_samples": SAMPLES, "verbose": False}
    victim.feedback(x[:1], y[:1].astype("int32"), np.zeros(1, bool), True)
    for attack in TSI(victim, **common), CTRI(victim, max_iter=steps, **common):
        iterations = getattr(attack, "max_iter", 0)
        slow, (fooled, _) = timed(
            baselines.reference, module, x, y, np.pi / 16, SAMPLES, iterations
        )
        # A short run that fails reaches every stage, which leaves compiling out of the time.
        short = {"max_samples": 1, "max_angle": 1e-3} | ({"max_iter": 1} if iterations else {})
        type(attack)(victim, **common | short).run(np.resize(x, (5, *x.shape[1:])))
        fast, result = timed(attack.run, x, y)
        times = f"{fast:.1f} / {slow:.1f}", f"{slow / fast:.1f}x"
        row(name, type(attack).__name__, len(x), f"{result.success.sum()} / {fooled.sum()}", *times)


def large_clouds(name: str) -> tuple[float, float]:
    x = denser(modelnet40_test("z")[0][:2], 10_000)
    attack = CTRI(load_pretrained(name), max_angle=1e-3, max_samples=1, max_iter=1, verbose=False)
    return timed(attack.run, x)[0], peak_gb()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["accuracy", "passes", "attacks", "memory"])
    parser.add_argument("--models", nargs="+", default=NAMES, choices=NAMES)
    parser.add_argument("--clouds", type=int, default=16, help="for the attacks")
    parser.add_argument("--steps", type=int, default=1000, help="CTRI's K")
    options = parser.parse_args()
    if "accuracy" in options.parts:
        heading("ModelNet40's test split.", "Model", "Accuracy")
        for name in options.models:
            accuracy(name)
    timing = {"passes", "attacks"} & set(options.parts)
    twins = {name: pretrained(name)[:2] for name in options.models if timing}
    victims = {name: Estimator(model) for name, (model, _) in twins.items()}
    if "passes" in options.parts:
        heading("ms a cloud, ours / PyTorch.", "Model", "Points", "Forward", "Gradient", "Training")
        for name in options.models:
            passes(name, *twins[name], victims[name])
    if "attacks" in options.parts:
        heading("Ours / reference.", "Model", "Attack", "Clouds", "Fooled", "Seconds", "Speed")
        for name in options.models:
            attacks(name, twins[name][1], victims[name], options.clouds, options.steps)
    if "memory" in options.parts:
        heading("CTRI on 10,000 points.", "Model", "Seconds, with compiling", "Peak GB")
        for name in options.models:
            row(name, *(f"{value:.1f}" for value in in_fresh_process(large_clouds, name)))
