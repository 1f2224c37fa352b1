"""The autoencoder that three examples share. It trains once, and is then read from its file."""

import argparse
from pathlib import Path

from isorobust import storage
from isorobust.data import built_in_animals
from isorobust.models import SpectralAutoencoder
from isorobust.spectral import eigenvalues

# isort: split
# After isorobust, which turns TensorFlow's start-up notes off.
import keras

BATCH = 50


def trained(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--count", type=int, default=1500, help="animals to train on")
    parser.add_argument("--epochs", type=int, default=100)
    options = parser.parse_args()
    path = Path(f"animals-{options.count}-{options.epochs}.keras")
    if path.exists():
        return keras.saving.load_model(path, compile=False)

    print(f"Training on {options.count:,} animals.")
    animals = built_in_animals(options.count)
    spectra = eigenvalues(animals.vertices, animals.faces)
    keras.utils.set_random_seed(0)
    model = SpectralAutoencoder(num_vertices=animals.vertices.shape[1])
    steps = -(-options.count // BATCH)
    rate = keras.optimizers.schedules.CosineDecay(1e-3, options.epochs * steps)
    model.compile(keras.optimizers.Adam(rate), jit_compile=True, steps_per_execution=steps)
    model.fit(animals.vertices, spectra, BATCH, options.epochs, verbose=0)
    with storage.atomic(path) as scratch:
        model.save(scratch)
    return model
