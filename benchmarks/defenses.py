"""What each defence costs and how far it holds, and adversarial training's speed beside ART's."""

import argparse
import functools
import time
from pathlib import Path

import keras
import numpy as np
from art.defences.trainer import AdversarialTrainer as ArtTrainer
from art.estimators.classification import TensorFlowV2Classifier
from keras import ops

from benchmarks.common import heading, row, timed
from benchmarks.rotation import grid_fools
from benchmarks.victims import data_folder, modelnet40_test
from isorobust.attacks import MinimalStretch, WorstCaseRotation
from isorobust.cli.train import TRAINING_ATTACK
from isorobust.data import load_dataset
from isorobust.data.augmentation import RandomRotation
from isorobust.defenses import AdversarialTrainer
from isorobust.estimators import Estimator
from isorobust.geometry.frames import RELABELLINGS
from isorobust.models import RotationInvariant, load_pretrained
from isorobust.models.invariant import CanonicalViews, WeightedMean
from isorobust.models.layers import PointwiseBlock, dense_blocks
from isorobust.training import Recipe, train

POINTS = 256
NARROW = np.pi / 16
RECIPE = Recipe(
    epochs=10,
    learning_rate=4e-3,
    max_scale=1.1,
    max_shift=0,
    point_schedule=((0.85, 0.5),),
    validation_split=0,
)
training_attack = functools.partial(
    WorstCaseRotation, max_angle=NARROW, verbose=False, **TRAINING_ATTACK
)


def backbone() -> keras.Model:
    """A PointNet with no T-Nets, small enough to train eight times over."""
    keras.utils.set_random_seed(0)
    clouds = keras.Input((None, 3))
    features = PointwiseBlock(256, pool=True)(PointwiseBlock(64)(PointwiseBlock(32)(clouds)))
    return keras.Model(clouds, keras.layers.Dense(40)(dense_blocks(features, 256, 128)))


class SignViews(CanonicalViews):
    """The usual baseline: principal axes in order of variance, and all 8 signs alike."""

    def candidates(self, centred, training):
        matrices, _ = super().candidates(centred, training=True)  # With no anchors.
        descending = np.abs(RELABELLINGS[:, 0, 2] * RELABELLINGS[:, 2, 0])
        return matrices, ops.zeros_like(matrices[..., 0, 0]) + 1e3 * descending


def sign_averaged() -> keras.Model:
    clouds = keras.Input((None, 3))
    views, weights = SignViews(True, 8)(clouds)
    return keras.Model(clouds, WeightedMean()(backbone()(views), weights))


DEFENSES = {
    "plain": (backbone, {}),
    "p-rotation 0.2": (backbone, {"layers": [RandomRotation(0.2, seed=9)]}),
    "p-rotation 1": (backbone, {"layers": [RandomRotation(1.0, seed=9)]}),
    "random turns": (backbone, {"layers": [RandomRotation(1.0, NARROW, seed=9)]}),
    "adversarial": (backbone, {"attack": training_attack}),
    "adversarial, cheap": (backbone, {"attack": training_attack, "cheap": True}),
    "sign averaging": (sign_averaged, {}),
    "invariant": (lambda: RotationInvariant(backbone(), reflections=True), {}),
}


def training_data() -> tuple[np.ndarray, np.ndarray]:
    data = load_dataset(data_folder() / "modelnet40_train.npz", split="train")
    return data.clouds[:, :POINTS], data.labels


def trained(name: str, folder: Path) -> tuple[keras.Model, float]:
    """The model and the CPU seconds of its training, which a later run reads from `folder`."""
    make, defense = DEFENSES[name]
    model, path = make(), folder / f"{name}.npz"
    if not path.exists():
        data, start = training_data(), time.process_time()
        train(model, *data, RECIPE, verbose=False, **defense)
        seconds = time.process_time() - start
        folder.mkdir(exist_ok=True)
        np.savez(path, seconds, *model.get_weights())
    seconds, *weights = np.load(path).values()
    model.set_weights(weights)
    return model, float(seconds)


def measure(name: str, model: keras.Model, points: int, count: int, grid: int, last: str) -> None:
    x, y = modelnet40_test("z")
    x, victim, grid_misses = x[:, :points], Estimator(model), []
    right = victim.predict(x) == y
    figures = [right, right[:count]]
    # Each attack goes on with the clouds that the one before it left standing.
    rows = np.flatnonzero(right[:count])
    for angle in NARROW, np.pi:
        rows = rows[~WorstCaseRotation(victim, max_angle=angle, verbose=False).run(x[rows]).success]
        figures.append(np.isin(np.arange(count), rows))
        fooled = grid_fools(victim, x[rows[:grid]], y[rows[:grid]], angle)
        grid_misses.append(f"{fooled.sum():.0f} of {len(fooled)}")
    rows = np.flatnonzero(figures[2])
    stretch = MinimalStretch(victim, max_angle=NARROW, max_sigma=0.1, max_rounds=1, verbose=False)
    figures.append(np.isin(np.arange(count), rows[~stretch.run(x[rows]).success]))
    row(name, *(f"{hits.mean():.1%}" for hits in figures), " / ".join(grid_misses), last)


def epochs(count: int, folder: Path) -> None:
    x, y = training_data()
    rows = np.random.default_rng(0).permutation(len(x))[:count]
    x, y = x[rows], y[rows]
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    start, one_hot = trained("plain", folder)[0].get_weights(), np.eye(40, dtype="f4")[y]

    def compiled() -> keras.Model:
        model = backbone()
        model.set_weights(start)
        model.compile("adam", loss, jit_compile=True)
        return model

    def ours(cheap: bool):
        model = compiled()
        trainer = AdversarialTrainer(model, training_attack(model), cheap=cheap)
        return lambda size: trainer.fit(x[:size], y[:size], 32, 1, verbose=False)

    def art():
        model = compiled()
        # It gets the compiled train step, and our attack on the Keras model, as the fastest pair.
        step = lambda _, clouds, labels: model.train_on_batch(clouds, labels)  # noqa: E731
        classifier = TensorFlowV2Classifier(model, 40, x.shape[1:], loss, train_step=step)
        trainer = ArtTrainer(classifier, [OnKerasModel(classifier, training_attack(model))], 0.5)
        return lambda size: trainer.fit(x[:size], one_hot[:size], batch_size=32, nb_epochs=1)

    plain = compiled()
    runs = {
        "plain `fit`": lambda size: plain.fit(x[:size], one_hot[:size], 32, verbose=0),
        "ART's trainer": art(),
        "`AdversarialTrainer`": ours(False),
        "with `cheap=True`": ours(True),
    }
    heading(f"One epoch of {count:,} clouds, after a warm-up.", "Training", "Seconds")
    for title, run in runs.items():
        run(256)
        row(title, f"{timed(run, count)[0]:.1f}")


class OnKerasModel:
    """Lets ART's trainer see its own classifier, while the attack takes its fast route."""

    attack_params = ()

    def __init__(self, classifier, attack) -> None:
        self.estimator, self.generate = classifier, attack.generate


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["table", "shipped", "epochs"])
    parser.add_argument("--defenses", nargs="+", default=list(DEFENSES), choices=DEFENSES)
    parser.add_argument("--folder", type=Path, default=Path("defense_weights"))
    parser.add_argument("--clouds", type=int, default=400, help="to attack")
    parser.add_argument("--grid_clouds", type=int, default=20, help="of those that stand")
    options = parser.parse_args()
    sizes = options.clouds, options.grid_clouds
    columns = "Clean", "Of the sample", "±π/16", "Full", "σ ≤ 0.1", "Only the grid", "CPU s"
    if {"table", "shipped"} & set(options.parts):
        heading(f"Accuracy, under attack on {options.clouds} clouds.", "Training", *columns)
    for name in options.defenses if "table" in options.parts else ():
        model, seconds = trained(name, options.folder)
        measure(name, model, POINTS, *sizes, f"{seconds:.0f}")
    if "shipped" in options.parts:
        measure("shipped", load_pretrained("invariant"), 1024, *sizes, "")
    if "epochs" in options.parts:
        epochs(3072, options.folder)
