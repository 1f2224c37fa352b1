"""One mesh under the free attack and the band-limited one: the first jitters, the second bends."""

import argparse

from isorobust import pictures
from isorobust.attacks import CarliniWagner, SpectralAttack
from isorobust.data import built_in_animals
from isorobust.estimators import Estimator
from isorobust.evaluation import metrics
from isorobust.models import load_pretrained

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--count", type=int, default=50, help="steps of each attack")
steps = parser.parse_args().count

animals = built_in_animals(1)
x, faces, names = animals.vertices, animals.faces, animals.class_names
victim = Estimator(load_pretrained("chebnet"))
hippo = [names.index("hippo")]

shapes, titles = [x[0]], ["a horse"]
for name, attack in ("free", CarliniWagner), ("band-limited", SpectralAttack):
    result = attack(victim, targeted=True, kappa=15, max_iter=steps).run(x, hippo, faces)
    (roughness,) = metrics.curvature_distortion(result.x_adv, x, faces)
    shapes.append(result.x_adv[0])
    titles.append(f"{name}: a {names[result.prediction[0]]}, curvature distortion {roughness:.1f}")
    print(titles[-1])

pictures.save(pictures.shapes_in_a_row(shapes, faces, titles, inches=3.8), "jitter.png")
print("Saved jitter.png")
