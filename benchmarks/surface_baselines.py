"""Foolbox, ART and the published surface attacks. All get our own compiled model."""

import itertools

import numpy as np
import tensorflow as tf
import torch
from scipy.spatial import KDTree

from benchmarks.spectral_baselines import cold_eigenvalues
from isorobust.estimators import Estimator
from isorobust.geometry import meshes
from isorobust.spectral import eigenbasis, eigenvalues
from isorobust.spectral.spectra import laplacian_of

BOUNDS = (-1.5, 1.5)


class Peers:
    """The libraries' attacks on one Keras model, in batches of `size`."""

    def __init__(self, model, size: int, faces_shape=None) -> None:
        self.size, self.classes = size, model.num_classes
        self.faces = faces_shape and tf.Variable(tf.zeros((size, *faces_shape), tf.int32))
        self.function = tf.function(
            lambda x: model([x, self.faces] if faces_shape else x), jit_compile=True
        )

    def run(self, attack, x, y, faces) -> np.ndarray:
        found = []
        for rows in np.arange(len(x)).reshape(-1, self.size):
            if faces is not None:
                self.faces.assign(faces[rows])
            found.append(np.asarray(attack(x[rows], y[rows])))
        return np.concatenate(found)

    def foolbox(self, name: str, eps=None, **settings):
        import foolbox

        model = foolbox.TensorFlowModel(self.function, BOUNDS)
        attack, budget = getattr(foolbox.attacks, name)(**settings), {"epsilon": eps} if eps else {}
        return lambda x, y: attack.run(model, tf.constant(x), tf.constant(y), **budget)

    def art_pgd(self, shape, **settings):
        from art.attacks.evasion import ProjectedGradientDescent
        from art.estimators.classification import TensorFlowV2Classifier

        loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model = TensorFlowV2Classifier(
            lambda x, training=False: self.function(x), self.classes, shape, loss
        )
        return ProjectedGradientDescent(
            model, batch_size=self.size, verbose=False, **settings
        ).generate


def _margin(victim: Estimator, shape: torch.Tensor, label: int, faces) -> torch.Tensor:
    """The victim's margin for one shape, with its gradient."""
    given, points = [] if faces is None else [faces[None]], shape.detach().numpy()[None]
    found = victim.feedback(np.float32(points), np.int32([label]), np.zeros(1, bool), True, given)
    slope = torch.tensor(found.gradient.numpy()[0])
    return float(found.margin[0]) + ((shape - shape.detach()) * slope).sum()


def band_limited(victim: Estimator, x, label, faces, rounds=7, steps=500) -> np.ndarray:
    """Mariani et al., on one shape: local Euclidean distance, rate 0.001, and c from 1."""
    clean, best, least = torch.tensor(x, dtype=torch.float64), x, np.inf
    weight, low, high = 1.0, 0.0, np.inf
    for _ in range(rounds):
        basis = torch.tensor(eigenbasis(x, faces, 40, constant=True).vectors)
        near = (
            KDTree(x).query(x, 31)[1][:, 1:]
            if faces is None
            else meshes.breadth_first(faces, len(x), 30)
        )
        lengths = (clean[near] - clean[:, None]).norm(dim=2)
        moved = torch.zeros((40, 3), dtype=torch.float64, requires_grad=True)
        adam, streak, won = torch.optim.Adam([moved], 1e-3, (0.5, 0.75)), 0, False
        for _ in range(steps):
            shape = clean + basis @ moved
            distance = ((shape[near] - shape[:, None]).norm(dim=2) - lengths).square().sum()
            margin = _margin(victim, shape, label, faces)
            if margin >= 0 and streak >= 3:
                break
            streak, won = (streak + 1, True) if margin < 0 else (0, won)
            if margin < 0 and distance < least:
                best, least = shape.detach().numpy(), distance.item()
            adam.zero_grad()
            (distance + weight * margin.relu()).backward()
            adam.step()
        low, high = (low, weight) if won else (weight, high)
        weight = min(2 * weight, (low + high) / 2)
    return best


def universal(victim: Estimator, x, y, faces, k=40, steps=500) -> tuple[np.ndarray, np.ndarray]:
    """Rampini et al., with their class's defaults. Returns the shapes and ρ."""
    triangles = []
    for shape, own in zip(x, itertools.repeat(None) if faces is None else faces, strict=False):
        surface = laplacian_of(shape, own).surface
        _, firsts = np.unique(surface.nodes[surface.nodes >= 0], return_index=True)
        copies = np.rint(surface.weights / surface.weights.min()).astype(int)
        triangles.append(
            (np.flatnonzero(surface.nodes >= 0)[firsts], surface.triangles.repeat(copies, 0))
        )
    clean, values = torch.tensor(x, dtype=torch.float64), torch.tensor(eigenvalues(x, faces, k))
    bases = torch.tensor(np.array([basis.vectors for basis in eigenbasis(x, faces, k)]))
    rho, moved = (
        torch.zeros(s, dtype=torch.float64, requires_grad=True) for s in (k, (len(x), k, 3))
    )
    adam = torch.optim.Adam([rho, moved], 1e-3, (0.5, 0.75))
    for _ in range(steps):
        adam.zero_grad()
        for row, (used, corners) in enumerate(triangles):
            shape = clean[row] + bases[row] @ moved[row]
            misses = cold_eigenvalues(shape[used], corners, k) / values[row] - 1 - rho
            margin = _margin(victim, shape, y[row], None if faces is None else faces[row])
            (1e4 * misses.square().mean() + 0.07 * (margin + 0.5).relu()).backward()
        adam.step()
    return (clean + bases @ moved).detach().numpy(), rho.detach().numpy()
