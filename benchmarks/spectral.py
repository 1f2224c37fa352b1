"""Spectra, isospectralization and the autoencoder, beside the published procedures."""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import torch
from matplotlib.path import Path as Polygon
from scipy.optimize import minimize
from scipy.spatial import KDTree

from benchmarks import spectral_baselines as published
from benchmarks.common import best_time, data_folder, heading, in_fresh_process, peak_gb, row, timed
from isorobust.data import built_in_animals
from isorobust.data.animals import _template, animal
from isorobust.geometry import meshes
from isorobust.geometry.alignment import aligned
from isorobust.models import SpectralAutoencoder
from isorobust.spectral import eigenvalues, isospectralize

SEEDS = (0, 1, 2)


def authors_shape(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vertices, faces and non-zero eigenvalues."""
    files = (
        folder / "isospectralization" / name / f for f in ("mesh.vert", "mesh.triv", "evals.txt")
    )
    vertices, faces, values = map(np.loadtxt, files)
    return vertices, faces.astype(int) - 1, values[1:]


def sequence(name: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(data_folder() / f"{name}_1k.npz") as file:
        return file["vertices"] * file["scale"].astype(float), file["faces"].astype(int)


def area(vertices: np.ndarray, faces: np.ndarray) -> float:
    return np.linalg.norm(meshes.area_vectors(vertices, faces), axis=1).sum()


def our_gradient(vertices: np.ndarray, faces: np.ndarray, k: int) -> np.ndarray:
    shape = tf.constant(vertices)
    with tf.GradientTape() as tape:
        tape.watch(shape)
        total = tf.reduce_sum(eigenvalues(shape, faces, k))
    return tape.gradient(total, shape).numpy()


def their_gradient(function, vertices: np.ndarray, faces: np.ndarray, k: int) -> np.ndarray:
    shape = torch.tensor(vertices, requires_grad=True)
    return torch.autograd.grad(function(shape, faces, k).sum(), shape)[0].numpy()


def large_mesh() -> tuple[int, float, float]:
    vertices, faces = meshes.subdivided(*meshes.subdivided(*animal(np.ones(7), np.ones(4), 7)))
    return len(vertices), timed(our_gradient, vertices.astype(float), faces, 30)[0], peak_gb()


def gradients() -> None:
    heading(
        "Eigenvalues with gradient", "Vertices", "k", "Cold eigsh", "Ours", "Ratio", "Differ by"
    )
    frames, faces = sequence("samba")
    large = built_in_animals(1, resolution=7)
    shapes = [(frames[0], faces), meshes.subdivided(frames[0], faces)]
    for vertices, faces in (*shapes, (large.vertices[0].astype(float), large.faces)):
        for k in 30, 60:
            cold = (their_gradient, published.cold_eigenvalues, vertices, faces, k)
            theirs, ours = (
                best_time(*cold, repeats=5),
                best_time(our_gradient, *cold[2:], repeats=5),
            )
            expected = cold[0](*cold[1:])
            gap = np.linalg.norm(our_gradient(*cold[2:]) - expected) / np.linalg.norm(expected)
            times = (f"{1e3 * seconds:.0f} ms" for seconds in (theirs, ours))
            row(f"{len(vertices):,}", k, *times, f"{theirs / ours:.1f}x", f"{gap:.0e}")
    print("\n{:,} vertices, k=30: {:.1f} s and {:.2f} GB".format(*in_fresh_process(large_mesh)))


def distance(found: np.ndarray, truth: np.ndarray) -> float:
    """The RMS distance to the nearest vertex, both ways, after the best isometry."""
    found = aligned(found, truth, reflections=True)
    gaps = KDTree(found).query(truth)[0], KDTree(truth).query(found)[0]
    return np.sqrt(np.mean(np.square(gaps)))


def solids() -> None:
    heading("Isospectralization", "Pair", "Method", "Time", "RMS error", "Distance", "Ratio")
    cube, faces, _ = authors_shape(data_folder(), "round_cuber_1000")
    bump, _, values = authors_shape(data_folder(), "round_cuber_out_1000")
    horses = built_in_animals(6, resolution=3, seed=11)
    first, second = horses.vertices[[0, 5]].astype(float)
    pairs = {
        "cube": (cube, faces, bump, values[:19], [20], 3000),
        "two horses": (first, horses.faces, second, None, [10, 20, 30], 2000),
    }
    for name, (start, faces, truth, target, stages, steps) in pairs.items():
        # The published weights are for a shape of unit area.
        start, truth = (shape / np.sqrt(area(start, faces)) for shape in (start, truth))
        target = eigenvalues(truth, faces, 29) if target is None else target
        shape, errors = published.replay_adam(start, faces, target, stages, steps)
        dense = (their_gradient, published.dense_eigenvalues, start.astype("float32"), faces, 29)
        theirs = best_time(*dense, repeats=5) * len(errors)
        row(name, "the start", "", f"{errors[0]:.2%}", f"{distance(start, truth):.4f}", "")
        row(
            name,
            "published",
            f"{theirs:.0f} s",
            f"{errors[-1]:.2%}",
            f"{distance(shape, truth):.4f}",
            "",
        )
        for seed in SEEDS:
            seconds, found = timed(isospectralize, start, faces, target, seed=seed)
            error = np.sqrt(np.mean((found.eigenvalues / target - 1) ** 2))
            figures = f"{seconds:.1f} s", f"{error:.2%}", f"{distance(found.vertices, truth):.4f}"
            row(name, f"ours, seed {seed}", *figures, f"{theirs / seconds:.0f}x")


def overlap(first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray]) -> float:
    """The area IoU of two flat meshes without holes, after the best isometry."""
    unit = np.sqrt(area(*second))
    grid = np.mgrid[-1.5:1.5:0.02, -1.5:1.5:0.02].reshape(2, -1).T

    def outline(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
        following = dict(meshes.border(faces).tolist())
        ring = [min(following)]
        while len(ring) < len(following):
            ring.append(following[ring[-1]])
        return (vertices[ring, :2] - vertices[ring, :2].mean(axis=0)) / unit

    fixed = outline(*second)
    moving, inside = aligned(outline(*first), fixed, True), Polygon(fixed).contains_points(grid)

    def loss(pose: np.ndarray) -> float:
        cosine, sine = np.cos(pose[0]), np.sin(pose[0])
        other = Polygon(moving @ [[cosine, sine], [-sine, cosine]] + pose[1:]).contains_points(grid)
        return -np.sum(inside & other) / np.sum(inside | other)

    options = {"initial_simplex": 0.03 * np.eye(4, 3, -1), "maxfev": 60}
    return -minimize(loss, np.zeros(3), method="Nelder-Mead", options=options).fun


def drums() -> None:
    heading("From the oval", "Drum", "Seed", "Time", "Largest error", "IoU", "The oval's")
    oval, faces, _ = authors_shape(data_folder(), "oval")
    for name in "mickey", "bell":
        *truth, values = authors_shape(data_folder(), name)
        before = overlap((oval * np.sqrt(area(*truth) / area(oval, faces)), faces), truth)
        for seed in SEEDS:
            seconds, found = timed(isospectralize, oval, faces, values[:30], seed=seed)
            after = overlap((found.vertices, faces), truth)
            row(
                name,
                seed,
                f"{seconds:.1f} s",
                f"{found.error:.2%}",
                f"{after:.3f}",
                f"{before:.2f}",
            )


def trained(shapes: np.ndarray, spectra: np.ndarray, steps: int = 3000, **options) -> keras.Model:
    keras.utils.set_random_seed(0)
    model, per_epoch = SpectralAutoencoder(shapes.shape[1], **options), -(-len(shapes) // 50)
    rate = keras.optimizers.schedules.CosineDecay(1e-3, steps)
    model.compile(keras.optimizers.Adam(rate), jit_compile=True, steps_per_execution=per_epoch)
    model.fit(shapes, spectra, 50, steps // per_epoch, verbose=0)
    return model


def squared_error(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.square(found - truth).sum(axis=-1).mean(axis=-1)


def autoencoder() -> None:
    def compare(name: str, spectra: np.ndarray, truth: np.ndarray) -> None:
        ours = squared_error(model.shape_from_spectrum(spectra), truth).mean()
        nearest = squared_error(shapes[KDTree(known).query(spectra)[1]], truth).mean()
        row(name, f"{ours:.2e}", f"{nearest:.2e}", f"{ours / nearest:.2f}")

    heading("Shape from spectrum", "Data", "Autoencoder", "Nearest spectrum", "Ratio")
    for name in "samba", "crane":
        frames, faces = sequence(name)
        frames -= frames.mean(axis=1, keepdims=True)
        shapes, (known, spectra) = frames[:140], np.split(eigenvalues(frames, faces), [140])
        model = trained(shapes, known, 1500)
        compare(name, spectra, frames[140:])
    shapes, test = built_in_animals(1500).vertices, built_in_animals(500, seed=100)
    known, spectra = (eigenvalues(each, test.faces) for each in (shapes, test.vertices))
    seconds, model = timed(trained, shapes, known)
    compare("animals", spectra, test.vertices)
    lattice, coarse = _template(1)[:2]
    kept = test.vertices[:200, KDTree(_template(2)[0]).query(lattice)[1]]
    compare("animals, from 140 of 554 vertices", eigenvalues(kept, coarse), test.vertices[:200])
    finer = zip(*(meshes.subdivided(shape, coarse) for shape in kept), strict=True)
    compare("the same, subdivided first", eigenvalues(*finer), test.vertices[:200])
    print(f"\nTraining on the animals took {seconds:.0f} s.")

    heading(
        "Style transfer", "Pose from", "Result", "Style input", "Pose input", "Nearer than both"
    )
    for name, shift in ("another species", 1), ("the same species", 5):
        poses = np.roll(test.vertices, shift, axis=0)
        truth, _ = animal(test.identity, np.roll(test.pose, shift, axis=0))
        candidates = model.style_transfer(spectra, poses), test.vertices, poses
        errors = np.array([squared_error(each, truth) for each in candidates])
        row(
            name,
            *(f"{e:.2e}" for e in errors.mean(axis=1)),
            f"{np.mean(errors.argmin(0) == 0):.0%}",
        )


PARTS = {part.__name__: part for part in (gradients, solids, drums, autoencoder)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    for name in parser.parse_args().parts:
        PARTS[name]()
