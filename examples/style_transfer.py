"""Give one animal the pose of another. Its build comes from its eigenvalues alone."""

import numpy as np
from animal_autoencoder import trained

from isorobust import pictures
from isorobust.data.animals import SPECIES, animal
from isorobust.spectral import eigenvalues

model = trained(__doc__)
standing, striding = (0.1, 0.1, 0.1, 0.1), (0.9, 0.9, 0.9, 0.9)
style, faces = animal(SPECIES["giraffe"], standing)
pose, _ = animal(SPECIES["horse"], striding)
truth, _ = animal(SPECIES["giraffe"], striding)

result = model.style_transfer(eigenvalues(style, faces), pose)

shapes = {"style": style, "pose": pose, "result": result, "truth": truth}
for name in "style", "pose", "result":
    print(f"{name}: {np.square(shapes[name] - truth).sum(axis=1).mean():.5f} from the truth")
picture = pictures.shapes_in_a_row([*shapes.values()], faces, [*shapes])
pictures.save(picture, "style_transfer.png")
print("Saved style_transfer.png")
