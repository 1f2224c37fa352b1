"""Attack the pretrained PointNet from Python: first by turning alone, then with a stretch."""

import argparse

import numpy as np

from isorobust.attacks import MinimalStretch, WorstCaseRotation
from isorobust.data import built_in_shapes
from isorobust.estimators import Estimator
from isorobust.models import load_pretrained

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--count", type=int, default=10, help="shapes to attack")
shapes = built_in_shapes(parser.parse_args().count)
x, y, names = shapes.clouds, shapes.labels, shapes.class_names

# An attack takes the model itself too. One Estimator lets several share its compiled graphs.
victim = Estimator(load_pretrained("pointnet"))

x_adv = WorstCaseRotation(victim, max_angle=(0, 0, np.pi)).generate(x, y)
print(f"Accuracy after the worst yaw: {np.mean(victim.predict(x_adv) == y):.0%}")

result = MinimalStretch(victim, max_angle=np.pi / 16).run(x, y)
print(f"Fooled within ±11.25° and a stretch: {result.success_rate:.0%}")
for row in np.flatnonzero(result.success):
    print(
        f"  {names[y[row]]} becomes {names[result.prediction[row]]} at σ = {result.sigma[row]:.2f}"
    )
