"""Tables 1 to 6 and Figure 2 of Zhao et al. (CVPR 2020), for any labelled data and any models."""

import argparse
from pathlib import Path

import numpy as np

from isorobust import storage
from isorobust.attacks import CTRI, TSI, MinimalStretch, WorstCaseRotation
from isorobust.data import Dataset, built_in_shapes, load_dataset
from isorobust.estimators import Estimator, load_model
from isorobust.evaluation import transfer
from isorobust.evaluation.matching import match
from isorobust.evaluation.plots import heat_maps
from isorobust.evaluation.statistics import rate, sigma_statistics
from isorobust.evaluation.summary import number, percent
from isorobust.models import PRETRAINED

PARTS = "full_range", "ours", "small_angles", "figure"
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="anything that load_dataset takes; by default, built-in shapes")
parser.add_argument("--up_axis", choices=["x", "y", "z"], help="of the data")
parser.add_argument("--models", nargs="+", default=PRETRAINED[:4], help="as for isorobust audit")
parser.add_argument("--count", type=int, default=2000, help="shapes for Tables 1 to 5 and Figure 2")
parser.add_argument("--small_count", type=int, help="for Table 6 and our attacks")
parser.add_argument("--divisors", type=int, nargs="+", default=[2, 4, 8, 16, 32, 64], help="of π")
parser.add_argument("--max_iter", type=int, default=1000, help="CTRI's largest K")
parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
parser.add_argument("--out", type=Path, default=Path("paper"))
options = parser.parse_args()

SAMPLES = 50
small_count = options.small_count or options.count
SIGMA_COLUMNS = "Max", "Mean", "Var", "Mean*", "Var*"
victims = {name: Estimator(load_model(name)) for name in options.models}
first = victims[options.models[0]]
data = load_dataset(options.data, up_axis=options.up_axis) if options.data else built_in_shapes()
order = np.random.default_rng(0).permutation(len(data))


def sample(count):
    rows = order[:count]
    labels = None if data.labels is None else data.labels[rows]
    return Dataset(
        data.clouds[rows], labels, data.class_names, data.up_axis, mirrored=data.mirrored
    )


def run(attack, count):
    pair = match(attack.estimator, sample(count), None)
    attack.estimator = pair.victim
    return vars(attack.run(pair.data.clouds, pair.data.labels))


def table(name, title, columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    text = f"{title}\n\n" + "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
    storage.write_text(options.out / f"{name}.md", text)
    print(text, flush=True)


def within(found, passes):
    """Who was fooled this early. Attacks stop at a success, so one run holds smaller budgets."""
    return found["success"] & (found["queries"] - 2 <= passes)  # Two queries are checks.


def success(found, passes=np.inf):
    return percent(rate(within(found, passes)[found["attacked"]]))


def sigmas(found, passes=np.inf):
    statistics = sigma_statistics(found["sigma"][within(found, passes)])
    return [number(value, ".2g") for value in statistics.values()]


def full_range():
    moved = transfer(victims, sample(options.count), max_samples=SAMPLES, max_iter=options.max_iter)
    found = moved.outcomes.items()
    budgets = {f"K={k}": SAMPLES + k + 1 for k in (7, 50) if k < options.max_iter}
    budgets[f"K={options.max_iter}"] = np.inf
    rows = [[m, f["attacked"].sum(), *(success(f, s) for s in (1, 2, 10))] for m, f in found]
    table("table1", "Table 1: TSI", ["Model", "Attacked", "S=1", "S=2", "S=10"], rows)
    rows = [[m, *(success(f, passes) for passes in budgets.values())] for m, f in found]
    table("table2", f"Table 2: CTRI, S={SAMPLES}", ["Model", *budgets], rows)
    for index, k in zip((3, 4), list(budgets)[-2:], strict=False):
        rows = [[m, *sigmas(f, budgets[k])] for m, f in found]
        table(f"table{index}", f"Table {index}: σ at {k}", ["Model", *SIGMA_COLUMNS], rows)
    rates = moved.rates | {"a random rotation": moved.random}
    rows = [[source, *map(percent, row.values())] for source, row in rates.items()]
    table("table5", "Table 5: transfer of CTRI", ["Crafted on", *victims], rows)


def ours():
    rows = []
    for name, victim in victims.items():
        # It runs WorstCaseRotation first, so its successes with σ = 0 are that attack's.
        found = run(MinimalStretch(victim), small_count)
        turned = found | {"success": found["success"] & (found["sigma"] == 0)}
        passes = f"{found['queries'][found['attacked']].mean():.1f}"
        rows.append([name, success(turned), success(found), *sigmas(found)[:2], passes])
    columns = ["Model", "Rotation alone", "MinimalStretch", "Max σ", "Mean σ", "Passes"]
    table("ours", f"Our attacks, on {small_count} shapes", columns, rows)


def small_angles():
    rows = []
    for divisor in options.divisors:
        angle = {"max_angle": np.pi / divisor}
        paper = run(CTRI(first, max_samples=100, max_iter=options.max_iter, **angle), small_count)
        worst = run(WorstCaseRotation(first, **angle), small_count)
        least = run(MinimalStretch(first, **angle), small_count)
        published = success(paper), success(paper, 100), *sigmas(paper)
        rows.append([f"±π/{divisor}", *published, success(worst), success(least), sigmas(least)[1]])
    columns = ["Range", "CTRI", "TSI", *SIGMA_COLUMNS, "WorstCaseRotation", "MinimalStretch"]
    title = f"Table 6: {options.models[0]}, {paper['attacked'].sum()} clouds attacked"
    table("table6", title, [*columns, "Its mean σ"], rows)


def figure():
    attack = TSI(first, max_samples=10, max_angle=np.pi / 16, cells=6)
    run(attack, options.count)
    with storage.atomic(options.out / "figure2.png") as scratch:
        heat_maps(attack.posterior).savefig(scratch, dpi=130)
    print(f"Figure 2, after {attack.posterior.attempts} attempts: {options.out / 'figure2.png'}")


parts = {part.__name__: part for part in (full_range, ours, small_angles, figure)}
for name in options.parts:
    parts[name]()
