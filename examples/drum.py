"""Hear the shape of a drum: recover an outline from 30 eigenvalues, starting from a disc."""

import argparse

import numpy as np

from isorobust import pictures
from isorobust.geometry import meshes
from isorobust.geometry.alignment import aligned
from isorobust.spectral import eigenvalues, isospectralize

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--count", type=int, default=23, help="restarts")
restarts = parser.parse_args().count

# The secret drum has a mesh of its own. The solver gets its eigenvalues and nothing else.
secret, secret_faces = meshes.disc(16)
angle = np.arctan2(secret[:, 1], secret[:, 0])
secret *= (1 + 0.25 * np.cos(3 * angle) + 0.12 * np.cos(2 * angle))[:, None]
target = eigenvalues(secret, secret_faces, k=30)

disc, faces = meshes.disc(12)
result = isospectralize(disc, faces, target, restarts=restarts)
print(f"Every eigenvalue is within {result.error:.2%}, after {len(result.history) - 1} steps.")

# A spectrum says nothing of position, direction or mirroring.
found = aligned(result.vertices[:, :2], secret[:, :2], reflections=True)
titles = ["start", "recovered", "the drum"]
picture = pictures.shapes_in_a_row([disc, found, secret], [faces, faces, secret_faces], titles)
pictures.save(picture, "drum.png")
print("Saved drum.png")
