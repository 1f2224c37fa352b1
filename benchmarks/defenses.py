"""What each defence costs and how far it holds, and adversarial training's speed beside ART's."""

import argparse
import dataclasses
import functools
import time
from pathlib import Path

import keras
import numpy as np
from art.defences.trainer import AdversarialTrainer as ArtTrainer
from art.estimators.classification import TensorFlowV2Classifier
from keras import ops
from scipy.spatial.transform import Rotation

from benchmarks.common import data_folder, heading, row, timed
from benchmarks.rotation import grid_fools
from benchmarks.victims import modelnet40_test
from isorobust.attacks import TSI, MinimalStretch, WorstCaseRotation
from isorobust.cli.train import TRAINING_ATTACK
from isorobust.data import load_dataset
from isorobust.data.augmentation import RandomRotation
from isorobust.defenses import AdversarialTrainer
from isorobust.estimators import Estimator
from isorobust.geometry.frames import RELABELLINGS
from isorobust.models import RotationInvariant, load_pretrained
from isorobust.models.invariant import CanonicalViews, WeightedMean
from isorobust.models.layers import PointwiseBlock, dense_blocks
from isorobust.training import PAPER_AUGMENTATION, Recipe, train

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
PAPER_RECIPE = dataclasses.replace(RECIPE, turn_axis="z", **PAPER_AUGMENTATION)
training_attack = functools.partial(
    WorstCaseRotation, max_angle=NARROW, verbose=False, **TRAINING_ATTACK
)


def backbone() -> keras.Model:
    """A PointNet with no T-Nets, small enough to train many times over."""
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
    "paper's augmentation": (backbone, {"recipe": PAPER_RECIPE}),
    "p-rotation 0.2": (backbone, {"layers": [RandomRotation(0.2, seed=9)]}),
    "p-rotation 1": (backbone, {"layers": [RandomRotation(1.0, seed=9)]}),
    "random turns": (backbone, {"layers": [RandomRotation(1.0, NARROW, seed=9)]}),
    "adversarial": (backbone, {"attack": training_attack}),
    "adversarial, ratio 1": (backbone, {"attack": training_attack, "ratio": 1}),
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
        train(model, *data, verbose=False, **{"recipe": RECIPE} | defense)
        seconds = time.process_time() - start
        folder.mkdir(exist_ok=True)
        np.savez(path, seconds, *model.get_weights())
    seconds, *weights = np.load(path).values()
    model.set_weights(weights)
    return model, float(seconds)


def measure(name: str, folder: Path, count: int, grid: int) -> None:
    model, seconds = trained(name, folder)
    x, y = modelnet40_test("z")
    x, victim, grid_misses = x[:, :POINTS], Estimator(model), []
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
    row(
        name, *(f"{hits.mean():.1%}" for hits in figures), " / ".join(grid_misses), f"{seconds:.0f}"
    )


def augmentation(folder: Path, count: int) -> None:
    """How far the augmentation alone moves the figures of the paper's Tables 1 and 6."""
    x, y = (values[:count] for values in modelnet40_test("z"))
    runs = (1, 1), (1, 10), (8, 100), (16, 100), (32, 100), (64, 100)
    heading("Fooled by TSI.", "Training", *(f"±π/{d}, S={s}" for d, s in runs))
    for name in "plain", "paper's augmentation":
        victim = Estimator(trained(name, folder)[0])
        attacks = (TSI(victim, max_angle=np.pi / d, max_samples=s, verbose=False) for d, s in runs)
        row(name, *(f"{attack.run(x[:, :POINTS], y).success_rate:.1%}" for attack in attacks))


def shipped(count: int) -> None:
    """Its passes are costly, and rounding could only flip the clouds nearest the boundary."""
    x, y = modelnet40_test("z")
    victim = Estimator(load_pretrained("invariant"))
    victim.prepare(x)
    margin = victim.feedback(x, y.astype("int32"), np.zeros(len(y), bool), False).margin.numpy()
    right = victim.predict(x[np.abs(margin) < 0.1]) == y[np.abs(margin) < 0.1]
    correct = np.sum(margin >= 0.1) + right.sum()
    nearest = np.flatnonzero(np.abs(margin) < 0.1)[right]
    quick = {"max_samples": 8, "max_iter": 4, "verbose": False}
    lost = WorstCaseRotation(victim, **quick).run(x[nearest], y[nearest]).success.sum()
    turns = Rotation.random(4 * count, rng=0).as_matrix()
    task = y[: 4 * count].astype("int32"), np.zeros(4 * count, bool), False
    moved = victim.feedback((x[: 4 * count] @ turns).astype("float32"), *task).margin
    stretch = MinimalStretch(
        victim, max_sigma=0.1, max_rounds=1, **quick | {"max_samples": 1, "max_iter": 0}
    )
    stretched = stretch.run(x[:count], y[:count])
    heading("The shipped invariant model.", "Figure", "Value")
    row("Clean", f"{correct} of {len(y)}")
    row("Lost to rotations, of those with a margin below 0.1", f"{lost} of {len(nearest)}")
    row(
        f"Largest change of margin, {4 * count} random rotations",
        f"{np.abs(moved - margin[: 4 * count]).max():.1g}",
    )
    row("Lost to σ ≤ 0.1", f"{stretched.success.sum()} of {stretched.attacked.sum()}")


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
    parser.add_argument(
        "--parts", nargs="+", default=["table", "augmentation", "shipped", "epochs"]
    )
    parser.add_argument("--defenses", nargs="+", default=list(DEFENSES), choices=DEFENSES)
    parser.add_argument("--folder", type=Path, default=Path("defense_weights"))
    parser.add_argument("--clouds", type=int, default=400, help="to attack")
    parser.add_argument("--grid_clouds", type=int, default=20, help="of those that stand")
    options = parser.parse_args()
    if "table" in options.parts:
        columns = "Clean", "Of the sample", "±π/16", "Full", "σ ≤ 0.1", "Only the grid", "CPU s"
        heading(f"Accuracy, under attack on {options.clouds} clouds.", "Training", *columns)
        for name in options.defenses:
            measure(name, options.folder, options.clouds, options.grid_clouds)
    if "augmentation" in options.parts:
        augmentation(options.folder, options.clouds)
    if "shipped" in options.parts:
        shipped(options.clouds // 10)
    if "epochs" in options.parts:
        epochs(3072, options.folder)
