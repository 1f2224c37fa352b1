"""The published spectral procedures, written from their descriptions, in SciPy and PyTorch."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import eigsh

from isorobust.geometry import meshes
from isorobust.spectral.lanczos import lowest_modes
from isorobust.spectral.laplacian import Laplacian
from isorobust.spectral.spectra import laplacian_of


def entries(vertices: torch.Tensor, faces: np.ndarray) -> tuple[torch.Tensor, ...]:
    """The stiffness matrix's indices and values, and the mass."""
    corner, head, tail = (
        torch.tensor(faces[:, c]) for c in ([0, 1, 2], meshes.HEADS, meshes.TAILS)
    )
    first, second = vertices[head] - vertices[corner], vertices[tail] - vertices[corner]
    # As published there is no floor, and the flat triangles of a cloud give NaN.
    floor = 1e-12 * (first.square().sum(2) * second.square().sum(2))
    doubled = (torch.linalg.cross(first, second).square().sum(2) + floor).sqrt()
    halves = ((first * second).sum(2) / doubled / 2).ravel()
    mass = vertices.new_zeros(len(vertices)).index_add(0, corner.ravel(), doubled.ravel() / 6)
    head, tail = head.ravel(), tail.ravel()
    places = torch.stack([torch.cat([head, tail, head, tail]), torch.cat([tail, head, head, tail])])
    return places, torch.cat([-halves, -halves, halves, halves]), mass


class ColdEigsh(torch.autograd.Function):
    """Rampini et al.: a fresh `eigsh`, and an n×n matrix on the way back."""

    @staticmethod
    def forward(context, values, places, size, k):
        matrix = sparse.csc_array((values.numpy(), tuple(places.numpy())), (size, size))
        found, vectors = eigsh(matrix, k + 1, sigma=-1e-5)
        context.save_for_backward(torch.tensor(vectors[:, 1:]), places)
        return torch.tensor(found[1:])

    @staticmethod
    def backward(context, upstream):
        vectors, places = context.saved_tensors
        return ((vectors * upstream) @ vectors.T)[tuple(places)], None, None, None


def cold_eigenvalues(vertices: torch.Tensor, faces: np.ndarray, k: int) -> torch.Tensor:
    """The scaling by the mass is sparse here, which favours the baseline."""
    places, values, mass = entries(vertices, faces)
    return ColdEigsh.apply(values / mass[places].prod(0).sqrt(), places, len(mass), k)


def dense_eigenvalues(vertices: torch.Tensor, faces: np.ndarray, k: int) -> torch.Tensor:
    """Cosmo et al.: a whole dense eigendecomposition, without their edges×edges arrays."""
    places, values, mass = entries(vertices, faces)
    matrix = vertices.new_zeros(len(mass), len(mass))
    scaled = values / mass[places].prod(0).sqrt()
    return torch.linalg.eigh(matrix.index_put(tuple(places), scaled, accumulate=True))[0][1 : k + 1]


def replay_adam(
    vertices: np.ndarray, faces: np.ndarray, target: np.ndarray, stages: list[int], steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cosmo et al.'s descent in 3D, with our eigensolver. Returns the shape and each RMS error.

    `stages` are numbers of eigenvalues, counting the zero, and each takes `steps` steps.
    """
    surface = laplacian_of(vertices, faces).surface
    links = surface.differences.T @ surface.differences
    umbrella = -links / links.diagonal()[:, None]
    start, corners, errors = torch.tensor(vertices), torch.tensor(faces.T), []
    moved = torch.zeros_like(start, requires_grad=True)
    outward = np.sign(meshes.volume(vertices, faces))
    for k in stages:
        adam = torch.optim.Adam([moved], 2.5e-4)
        for step in range(steps):
            decay = 0.01 + 0.99 * (1 + np.cos(np.pi * min(2 * step / steps, 1))) / 2
            (rows, columns), weights, mass = entries(start + moved, faces)
            bent = torch.zeros_like(start).index_add(0, rows, weights[:, None] * moved[columns])
            first, second, third = (start + moved)[corners]
            volume = outward * (torch.linalg.cross(first, second) * third).sum() / 6
            penalty = 1e6 * (mass[:, None] * moved).square().sum()
            penalty = penalty + decay * (1e3 * bent.square().sum() - 10 * volume)

            shift = moved.detach().numpy()
            operator = Laplacian(surface, vertices + shift)
            values, vectors = lowest_modes(operator, len(target), 1e-3)
            errors.append(np.sqrt(np.mean((values / target - 1) ** 2)))
            ranks = np.arange(2, len(target) + 2)
            slopes = 100 / k * (values - target) / ranks**2 * (ranks <= k)
            gradient = operator.gradient(values, vectors, slopes)
            gradient += 2e3 * decay * (umbrella.T @ (umbrella @ shift))
            gradient += torch.autograd.grad(penalty, moved)[0].numpy()
            moved.grad = torch.tensor(gradient.clip(-1e-4, 1e-4))
            adam.step()
    return vertices + moved.detach().numpy(), np.array(errors)
