"""Accuracy against robustness under random p-rotation, as in Figure 4 of Zhao et al. (2020)."""

import argparse

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from isorobust.attacks import CTRI, TSI
from isorobust.data import built_in_shapes, load_dataset
from isorobust.data.augmentation import RandomRotation
from isorobust.estimators import Estimator
from isorobust.models.layers import PointwiseBlock, dense_blocks
from isorobust.training import Recipe, train

# isort: split
# After isorobust, which turns TensorFlow's start-up notes off.
import keras

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="anything that load_dataset takes; by default, built-in shapes")
parser.add_argument("--count", type=int, default=200, help="shapes held out, to score and attack")
parser.add_argument("--p", type=float, nargs="+", default=[0, 0.2, 0.5, 1])
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--out", default="p_rotation.png")
options = parser.parse_args()

if options.data:
    data = load_dataset(options.data, split="train", points=128)
else:
    data = built_in_shapes(6 * options.count, points=128)
held_out, fitted = np.split(np.random.default_rng(0).permutation(len(data)), [options.count])
x, y = data.clouds[held_out], data.labels[held_out]
recipe = Recipe(epochs=options.epochs, learning_rate=4e-3, validation_split=0)

accuracy, fooled = [], {"TSI, 10 draws": [], "CTRI, then 200 steps": []}
for p in options.p:
    keras.utils.set_random_seed(0)
    clouds = keras.Input((None, 3))
    features = dense_blocks(PointwiseBlock(256, pool=True)(PointwiseBlock(64)(clouds)), 128)
    model = keras.Model(clouds, keras.layers.Dense(int(data.labels.max()) + 1)(features))
    layers = [RandomRotation(p, seed=9)]
    train(model, data.clouds[fitted], data.labels[fitted], recipe, layers=layers, verbose=False)

    victim = Estimator(model)
    accuracy.append(np.mean(victim.predict(x) == y))
    attacks = TSI(victim), CTRI(victim, max_samples=10, max_iter=200)
    for rates, attack in zip(fooled.values(), attacks, strict=True):
        rates.append(attack.run(x, y).success_rate)
    print(
        f"p={p}: accuracy {accuracy[-1]:.0%}",
        *(f"{k}: {v[-1]:.0%}" for k, v in fooled.items()),
        sep="; ",
    )

figure = Figure(figsize=(8, 3), layout="constrained")
left, right = figure.subplots(1, 2, sharey=True)
left.plot(options.p, accuracy, "o-", color="black", clip_on=False)
for name, rates in fooled.items():
    right.plot(options.p, rates, "o-", label=name, clip_on=False)
left.set(title="Clean accuracy", xlabel="p", ylim=(0, 1.03))
right.set(title="Fooled, over all rotations", xlabel="p")
left.yaxis.set_major_formatter(PercentFormatter(1))
right.legend(frameon=False)
figure.savefig(options.out, dpi=150)
print(f"Wrote {options.out}")
