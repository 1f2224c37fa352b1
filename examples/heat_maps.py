"""Draw which rotations fool the pretrained PointNet, as in Figure 2 of Zhao et al. (2020)."""

import argparse

import numpy as np

from isorobust.attacks import TSI
from isorobust.data import built_in_shapes, load_dataset
from isorobust.evaluation.plots import heat_maps
from isorobust.models import load_pretrained

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="anything that load_dataset takes; by default, built-in shapes")
parser.add_argument("--count", type=int, default=400, help="shapes to attack")
parser.add_argument("--out", default="heat_maps.png")
options = parser.parse_args()

model = load_pretrained("pointnet")
data = load_dataset(options.data) if options.data else built_in_shapes(options.count)
data = data.matched(model.class_names, model.up_axis, mirrored=model.mirrored)
rows = np.random.default_rng(0).permutation(len(data))[: options.count]

attack = TSI(model, max_samples=10, max_angle=np.pi / 8, cells=6)
result = attack.run(data.clouds[rows], None if data.labels is None else data.labels[rows])
heat_maps(attack.posterior).savefig(options.out, dpi=150)
print(
    f"Fooled {result.success_rate:.0%} in {attack.posterior.attempts} attempts. Wrote {options.out}"
)
