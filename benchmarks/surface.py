"""The surface attacks beside Foolbox, ART and the published procedures."""

import argparse
import functools
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from benchmarks import surface_baselines as published
from benchmarks.common import heading, row, timed
from benchmarks.meshes import compiled, on_shrec11, shrec11
from benchmarks.victims import modelnet40_test
from isorobust.attacks import PGD, CarliniWagner, SpectralAttack, UniversalSpectralAttack
from isorobust.defenses import AdversarialTrainer
from isorobust.estimators import Estimator
from isorobust.evaluation import metrics
from isorobust.models import load_pretrained
from isorobust.spectral import Bases, eigenvalues

# How many shapes most rows have, and how many Foolbox's C&W and the published procedure get.
COUNTS = {"pointnet": (32, 4, 2), "rscnn": (32, 4, 1), "chebnet": (48, 16, 4)}
# RS-CNN's neighbourhoods jump, which makes the least L2 noisy, so DDN meets it on more.
DDN_COUNTS = {"pointnet": 32, "rscnn": 96, "chebnet": 48}
PEER_BATCH = {"pointnet": 4, "rscnn": 2, "chebnet": 16}


class Shapes(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    faces: np.ndarray | None

    def at(self, rows) -> "Shapes":
        return Shapes(*(None if part is None else part[rows] for part in self))


@functools.cache
def setting(name: str) -> tuple[Estimator, Shapes]:
    """The victim, and test shapes that it gets right, in a random order."""
    if name == "chebnet":
        path = options.chebnet
        victim = Estimator(keras.saving.load_model(path, compile=False) if path else on_shrec11())
        x, faces, y = shrec11(train=False)
        shapes = Shapes(x, y, faces).at(np.random.default_rng(0).permutation(len(y)))
    else:
        victim, shapes = (
            Estimator(load_pretrained(name)),
            Shapes(*modelnet40_test("z"), None).at(slice(128)),
        )
    return victim, shapes.at(victim.predict(shapes.x, faces=shapes.faces) == shapes.y)


def fooled(victim: Estimator, x_adv: np.ndarray, shapes: Shapes) -> np.ndarray:
    return victim.predict(x_adv, faces=shapes.faces) != shapes.y


def ours(attack, shapes: Shapes) -> tuple[float, np.ndarray]:
    """After a call on other shapes, which traces and compiles."""
    attack.generate(*shapes.at(slice(21))._replace(x=shapes.x[:21] * np.float32(0.999)))
    attack.bases = Bases()
    return timed(attack.generate, *shapes)


def peers_of(name: str) -> published.Peers:
    victim, shapes = setting(name)
    faces = None if shapes.faces is None else shapes.faces.shape[1:]
    peers = published.Peers(victim.fn, PEER_BATCH[name], faces)
    peers.run(peers.foolbox("LinfPGD", 0.1, steps=1), *shapes.at(slice(peers.size)))
    return peers


def least_l2(names: list[str]) -> None:
    heading("Least L2", "Victim", "Attack", "Fooled", "Median L2", "Seconds", "Ours is faster")
    for name in names:
        (victim, shapes), peers = setting(name), peers_of(name)
        attack = CarliniWagner(victim, by_area=False, verbose=False)  # As the peers measure.
        rivals = {
            "Foolbox DDN": peers.foolbox("DDNAttack"),
            "Foolbox C&W": peers.foolbox(
                "L2CarliniWagnerAttack", binary_search_steps=10, steps=500
            ),
        }
        counts = DDN_COUNTS[name], COUNTS[name][1]
        for (title, rival), count in zip(rivals.items(), counts, strict=True):
            some = shapes.at(slice(count))
            runs = {title: timed(peers.run, rival, *some), "`CarliniWagner`": ours(attack, some)}
            for label, (seconds, x_adv) in runs.items():
                hits = fooled(victim, x_adv, some)
                size = np.median(np.where(hits, metrics.l2(x_adv, some.x), np.inf))
                ratio = f"{runs[title][0] / seconds:.1f}x" * (label != title)
                row(name, label, f"{hits.sum()} of {count}", f"{size:.3f}", f"{seconds:.1f}", ratio)


def pgd(names: list[str]) -> None:
    heading(
        "PGD, 50 steps: fooled, seconds",
        "Victim",
        "Budget",
        "ART",
        "Foolbox",
        "`PGD`",
        "Ours is faster",
    )
    for name in names:
        (victim, shapes), peers = setting(name), peers_of(name)
        some = shapes.at(slice(COUNTS[name][0]))
        for norm, eps in (np.inf, 0.05), (2, 1.0):
            step, kind = eps / 20, "L2PGD" if norm == 2 else "LinfPGD"
            art = peers.art_pgd(some.x.shape[1:], norm=norm, eps=eps, eps_step=step, max_iter=50)
            foolbox = peers.foolbox(kind, eps, abs_stepsize=step, steps=50, random_start=False)
            runs = [timed(peers.run, rival, *some) for rival in (art, foolbox)]
            runs.append(ours(PGD(victim, norm=norm, eps=eps, verbose=False), some))
            cells = (f"{fooled(victim, x, some).sum()} of {len(x)}, {s:.1f}" for s, x in runs)
            row(
                name,
                f"{kind[:-3]} {eps}",
                *cells,
                f"{min(runs[0][0], runs[1][0]) / runs[2][0]:.1f}x",
            )


def band(names: list[str]) -> None:
    columns = "Fooled", "Median L2", "Curvature distortion", "Seconds a shape"
    heading("Band-limited", "Victim", "Attack", *columns)
    for name in names:
        victim, shapes = setting(name)
        some, few = (shapes.at(slice(count)) for count in COUNTS[name][::2])
        singles = (few.at(index) for index in range(len(few.x)))
        slow = timed(lambda: np.array([published.band_limited(victim, *one) for one in singles]))  # noqa: B023
        for label, (seconds, x_adv), data in (
            ("`CarliniWagner`", ours(CarliniWagner(victim, verbose=False), some), some),
            ("`SpectralAttack`", ours(SpectralAttack(victim, verbose=False), some), some),
            ("published", slow, few),
        ):
            sizes = (
                metrics.l2(x_adv, data.x),
                metrics.curvature_distortion(x_adv, data.x, data.faces),
            )
            hits = f"{fooled(victim, x_adv, data).sum()} of {len(x_adv)}"
            row(
                name,
                label,
                hits,
                *(f"{np.median(s):.2f}" for s in sizes),
                f"{seconds / len(x_adv):.2f}",
            )


def of_class(name: str, label: int, count: int) -> Shapes:
    victim, _ = setting(name)
    if name == "chebnet":
        x, faces, y = map(np.concatenate, zip(shrec11(True), shrec11(False), strict=True))
        shapes = Shapes(x, y, faces)
    else:
        shapes = Shapes(*modelnet40_test("z"), None)
    shapes = shapes.at(np.flatnonzero(shapes.y == label)[: 2 * count])
    return shapes.at(np.flatnonzero(~fooled(victim, shapes.x, shapes))[:count])


def universal(names: list[str]) -> None:
    heading(
        "Universal, 10 shapes",
        "Victim",
        "Method",
        "Fooled",
        "Spectral error",
        "RMS ρ",
        "Median L2",
        "Seconds",
    )
    for name in names:
        victim, some = setting(name)[0], of_class(name, 8, 10)
        attack = UniversalSpectralAttack(victim, verbose=False)
        for count in 1, 10:  # Traces and compiles.
            CarliniWagner(victim, max_iter=1, verbose=False).run(*some.at(slice(count)))
        seconds, x_adv = timed(attack.generate, *some)
        runs = {"ours": (seconds, (x_adv, attack.noise))}
        runs["published"] = timed(published.universal, victim, *some)
        for label, (seconds, (x_adv, rho)) in runs.items():
            before, after = (eigenvalues(x, some.faces, 40) for x in (some.x, x_adv))
            error = np.sqrt(
                np.mean(((after - np.sort(before * (1 + rho))) / before) ** 2, axis=1)
            ).mean()
            sizes = (
                f"{error:.2%}",
                f"{np.sqrt(np.mean(rho**2)):.3f}",
                f"{np.median(metrics.l2(x_adv, some.x)):.2f}",
            )
            row(name, label, fooled(victim, x_adv, some).sum(), *sizes, f"{seconds:.1f}")


def unseen(names: list[str]) -> None:
    columns = "Fitted", "Unseen, ρ", "Unseen, random ρ", "Their median L2"
    heading("ρ on unseen shapes", "Victim", "Classes", *columns)
    for name in names:
        victim, hits, sizes = setting(name)[0], [[], [], []], [[], []]
        labels = range(1, 30, 4) if name == "chebnet" else (2, 22, 30, 33)
        for label in labels:
            shapes, attack = (
                of_class(name, label, 20),
                UniversalSpectralAttack(victim, verbose=False),
            )
            hits[0] += list(attack.run(*shapes.at(slice(12))).success)
            others, rho = shapes.at(slice(12, None)), attack.noise
            random = np.random.default_rng(label).normal(size=len(rho))
            for index, noise in enumerate(
                (rho, random * np.linalg.norm(rho) / np.linalg.norm(random))
            ):
                attack.noise = noise
                x_adv = attack.apply(others.x, others.faces)
                hits[1 + index] += list(fooled(victim, x_adv, others))
                sizes[index] += list(metrics.l2(x_adv, others.x))
        medians = " and ".join(f"{np.median(each):.1f}" for each in sizes)
        row(name, len(labels), *(f"{sum(each)} of {len(each)}" for each in hits), medians)


def training(names: list[str]) -> None:
    columns = "Clean accuracy", "`SpectralAttack`", "`CarliniWagner`", "Seconds"
    heading("ChebNet on SHREC'11: median L2 needed", "Further training", *columns)
    (x, faces, y), test = shrec11(train=True), shrec11(train=False)
    start, epochs = setting("chebnet")[0].fn, 12
    for label in "none", "clean", "band-limited PGD":
        model, seconds = type(start).from_config(start.get_config()), 0.0
        model.set_weights(start.get_weights())
        compiled(model, epochs * 30, 2e-3)
        if label == "clean":
            seconds, _ = timed(model.fit, [x, faces], y, 16, epochs, 0)
        elif label != "none":
            trainer = AdversarialTrainer(
                model, PGD(model, bandwidth=40, norm=2, eps=0.5, max_iter=5)
            )
            seconds, _ = timed(trainer.fit, x, y, 16, epochs, faces=faces, verbose=False)
        victim = Estimator(model)
        attacks = (
            SpectralAttack(victim, distance="l2", verbose=False),
            CarliniWagner(victim, verbose=False),
        )
        results = [attack.run(test[0], test[2], test[1]) for attack in attacks]
        needed = (np.median(np.where(r.success, r.distortion, np.inf)[r.attacked]) for r in results)
        row(
            label,
            f"{results[0].attacked.mean():.1%}",
            *(f"{size:.3f}" for size in needed),
            f"{seconds:.0f}",
        )


PARTS = {part.__name__: part for part in (least_l2, pgd, band, universal, unseen, training)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--victims", nargs="+", choices=COUNTS, default=list(COUNTS))
    parser.add_argument("--chebnet", type=Path, help="shrec11.keras of benchmarks.meshes")
    options = parser.parse_args()
    for part in options.parts:
        PARTS[part](options.victims)
