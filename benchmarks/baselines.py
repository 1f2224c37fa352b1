"""TSI and CTRI in PyTorch: the published procedure, and the same algorithm batched.

Both get every fair advantage: evaluation mode, frozen weights, and no graph where no gradient is
needed. Each returns whether each cloud was fooled, and its matrix.
"""

import time

import numpy as np
import torch
from scipy.spatial.transform import Rotation

CELLS = 4
RATE = 5e-4


class Bandit:
    def __init__(self, max_angle: float) -> None:
        self.max_angle = max_angle
        self.alpha, self.beta = np.ones(CELLS**3), np.ones(CELLS**3)
        self.rng = np.random.default_rng(0)

    def draw(self, count: int) -> tuple[np.ndarray, torch.Tensor]:
        cells = self.rng.beta(self.alpha, self.beta, (count, CELLS**3)).argmax(axis=1)
        corners = np.column_stack(np.unravel_index(cells, (CELLS,) * 3))
        angles = (2 * (corners + self.rng.random((count, 3))) / CELLS - 1) * self.max_angle
        return cells, torch.tensor(Rotation.from_euler("XYZ", angles).as_matrix()).float()

    def update(self, cells: np.ndarray, fooled: np.ndarray) -> None:
        np.add.at(self.alpha, cells, fooled)
        np.add.at(self.beta, cells, ~fooled)


def _margin(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    others = logits.scatter(1, labels[:, None], -torch.inf)
    return logits.gather(1, labels[:, None])[:, 0] - others.max(dim=1).values


def reference(model, x, y, max_angle, max_samples, max_iter=0):
    """One cloud at a time: two forward passes a sample, and two and a backward pass a step."""
    bandit, fooled, matrices = Bandit(max_angle), [], []
    for cloud, label in zip(torch.tensor(x).mT.contiguous(), torch.tensor(y)[:, None], strict=True):
        least = torch.inf
        with torch.no_grad():
            success = model(cloud[None]).argmax() != label
            for _ in range(max_samples):
                cells, rotation = bandit.draw(1)
                success = model(rotation @ cloud).argmax(dim=1) != label
                probability = model(rotation @ cloud).softmax(dim=1)[0, label]
                bandit.update(cells, success.numpy())
                if success or probability < least:
                    least, matrix = probability, rotation
                if success:
                    break
        adam = torch.optim.Adam([matrix.requires_grad_()], RATE)
        for _ in range(0 if success else max_iter):
            adam.zero_grad()
            _margin(model(matrix @ cloud), label).sum().backward()
            adam.step()
            with torch.no_grad():
                if success := model(matrix @ cloud).argmax() != label:
                    break
        fooled.append(bool(success))
        matrices.append(matrix.detach()[0])
    return np.array(fooled), torch.stack(matrices).numpy()


def batched(model, x, y, max_angle, max_samples, max_iter=0, *, batch_size):
    """One pass a step, on the batch's clouds that are not fooled yet."""
    bandit, fooled, matrices = Bandit(max_angle), [], []
    clouds, labels = torch.tensor(x).mT.contiguous(), torch.tensor(y)
    for cloud, label in zip(clouds.split(batch_size), labels.split(batch_size), strict=True):
        least, matrix = torch.full((len(cloud),), torch.inf), torch.eye(3).repeat(len(cloud), 1, 1)
        with torch.no_grad():
            live = model(cloud).argmax(dim=1) == label
            for _ in range(max_samples):
                if not len(rows := live.nonzero()[:, 0]):
                    break
                cells, rotation = bandit.draw(len(rows))
                logits = model(rotation @ cloud[rows])
                success = logits.argmax(dim=1) != label[rows]
                probability = logits.softmax(dim=1).gather(1, label[rows, None])[:, 0]
                bandit.update(cells, success.numpy())
                better = success | (probability < least[rows])
                least[rows[better]], matrix[rows[better]] = probability[better], rotation[better]
                live[rows] = ~success
        trial = matrix.clone().requires_grad_()
        adam = torch.optim.Adam([trial], RATE)
        for _ in range(max_iter + 1 if max_iter else 0):
            if not len(rows := live.nonzero()[:, 0]):
                break
            margin = _margin(model(trial[rows] @ cloud[rows]), label[rows])
            matrix[rows], live[rows] = trial.detach()[rows], margin >= 0
            adam.zero_grad()
            margin.sum().backward()
            adam.step()
        fooled.append(~live)
        matrices.append(matrix)
    return torch.cat(fooled).numpy(), torch.cat(matrices).numpy()


def fastest_batch_size(model, x) -> int:
    """The batch size at which this machine runs the model fastest."""
    clouds, seconds = torch.tensor(x[:32]).mT.contiguous(), {}
    for size in (1, 2, 4, 8, 32) * 2:
        start = time.perf_counter()
        with torch.no_grad():
            for batch in clouds.split(size):
                model(batch)
        seconds[size] = min(seconds.get(size, np.inf), time.perf_counter() - start)
    return min(seconds, key=seconds.get)
