"""Walk among shapes by changing eigenvalues: from one spectrum to another, and one band alone."""

from animal_autoencoder import trained

from isorobust import pictures
from isorobust.data.animals import SPECIES, animal
from isorobust.spectral import eigenvalues

model = trained(__doc__)
shapes, faces = animal([SPECIES[name] for name in ("hippo", "giraffe", "horse")], [(0.5,) * 4] * 3)
hippo, giraffe, horse = eigenvalues(shapes, faces)

walk = model.interpolate(hippo, giraffe, steps=5)
picture = pictures.shapes_in_a_row(walk, faces, ["hippo", "", "", "", "giraffe"], inches=2)
pictures.save(picture, "interpolation.png")

factors = (0.6, 0.8, 1.0, 1.25, 1.6)
horses = [model.rescale_band(horse, slice(0, 6), factor) for factor in factors]
titles = [f"lowest six × {factor}" for factor in factors]
pictures.save(pictures.shapes_in_a_row(horses, faces, titles, inches=2), "bands.png")
print("Saved interpolation.png and bands.png")
