"""Trains one shipped classifier at full size, and scores the stored weights.

It is meant for a GPU, and needs no TensorFlow under KERAS_BACKEND=jax.
"""

import argparse
import dataclasses
from pathlib import Path

import keras

from benchmarks.common import data_folder, timed
from isorobust.data import load_dataset
from isorobust.models import ARCHITECTURES, PRETRAINED
from isorobust.models.pretrained import load_half_precision, save_half_precision
from isorobust.training import PAPER_AUGMENTATION, RECIPES, Recipe, train


def recipe(name: str, epochs: int) -> Recipe:
    short = RECIPES["momentnet" if name == "invariant" else name]
    return dataclasses.replace(
        short,
        epochs=epochs,
        batch_size=64,
        learning_rate=max(short.learning_rate, 2e-3),
        point_schedule=((0.7, 0.75 if name == "invariant" else 0.5), (1.0, 1.0)),
        validation_split=0.0,
        **({} if name in ("pointnet", "invariant") else PAPER_AUGMENTATION),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=PRETRAINED[:5])
    parser.add_argument("epochs", type=int)
    parser.add_argument("--out", type=Path, default="weights")
    options = parser.parse_args()
    name, path = options.name, options.out / f"{options.name}.npz"
    data, test = (load_dataset(data_folder() / f"modelnet40_{s}.npz") for s in ("train", "test"))
    keras.utils.set_random_seed(0)
    model = ARCHITECTURES[name](len(data.class_names), data.class_names, "z")
    seconds, _ = timed(train, model, data.clouds, data.labels, recipe(name, options.epochs))
    save_half_precision(model, name, path)
    logits = load_half_precision(path).predict(test.clouds, batch_size=4, verbose=0)
    print(f"{name}: {(logits.argmax(axis=1) == test.labels).mean():.1%} after {seconds:.0f} s")
