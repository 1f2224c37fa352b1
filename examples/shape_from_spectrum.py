"""Decode animals that the autoencoder has never seen from their 30 eigenvalues."""

import numpy as np
from animal_autoencoder import trained

from isorobust import pictures
from isorobust.data import built_in_animals
from isorobust.spectral import eigenvalues

model = trained(__doc__)
unseen = built_in_animals(3, seed=1)
decoded = model.shape_from_spectrum(eigenvalues(unseen.vertices, unseen.faces))
print(f"Mean squared vertex error: {np.square(decoded - unseen.vertices).sum(axis=2).mean():.5f}")

pairs = [shape for pair in zip(unseen.vertices, decoded, strict=True) for shape in pair]
picture = pictures.shapes_in_a_row(pairs, unseen.faces, ["true", "decoded"] * 3, inches=1.8)
pictures.save(picture, "shape_from_spectrum.png")
print("Saved shape_from_spectrum.png")
