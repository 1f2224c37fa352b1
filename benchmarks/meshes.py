"""SHREC'11, and ChebNet trained on it or on the built-in animals."""

import argparse
from pathlib import Path

import keras
import numpy as np

from benchmarks.common import data_folder, timed
from isorobust.data import built_in_animals
from isorobust.models import ChebNet
from isorobust.models.pretrained import save_half_precision

BATCH = 16


def shrec11(train: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vertices, faces and labels, centred and within the unit sphere. Padding stays unused."""
    with np.load(data_folder() / "shrec11.npz") as file:
        rows = file["is_train"] == train
        vertices, faces, labels = (file[key][rows] for key in ("vertices", "faces", "labels"))
        for shape, count in zip(vertices, file["num_vertices"][rows], strict=True):
            shape[:count] -= shape[:count].mean(axis=0)
            shape /= np.linalg.norm(shape, axis=1).max()
    return vertices, faces.astype(np.int32), labels.astype(np.int64)


def compiled(model: keras.Model, steps: int, rate: float = 5e-3) -> keras.Model:
    optimizer = keras.optimizers.AdamW(keras.optimizers.schedules.CosineDecay(rate, steps), 0.05)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, metrics=["accuracy"], jit_compile=True)
    return model


def on_shrec11(epochs: int = 60) -> keras.Model:
    keras.utils.set_random_seed(0)
    *inputs, labels = shrec11(train=True)
    model = compiled(ChebNet(30), epochs * len(labels) // BATCH)
    model.fit(inputs, labels, BATCH, epochs, verbose=0)
    return model


def on_animals(count: int = 1600, epochs: int = 3) -> keras.Model:
    keras.utils.set_random_seed(0)
    animals = built_in_animals(count, seed=1000)
    model = compiled(ChebNet(5, animals.class_names, "z"), epochs * count // BATCH)
    model.fit(
        [animals.vertices, np.tile(animals.faces, (count, 1, 1))], animals.labels, BATCH, epochs, 0
    )
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="weights")
    out = parser.parse_args().out
    seconds, model = timed(on_animals)
    save_half_precision(model, "chebnet", out / "chebnet.npz")
    test = built_in_animals(500)
    inputs = [test.vertices, np.tile(test.faces, (500, 1, 1))]
    print(f"Animals: {model.evaluate(inputs, test.labels, verbose=0)[1]:.1%} after {seconds:.0f} s")
    seconds, model = timed(on_shrec11)
    model.save(out / "shrec11.keras")
    *inputs, labels = shrec11(train=False)
    print(f"SHREC'11: {model.evaluate(inputs, labels, verbose=0)[1]:.1%} after {seconds:.0f} s")
