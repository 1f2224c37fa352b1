import numpy as np
import pytest
import tensorflow as tf
import torch

from isorobust.attacks import CTRI, TSI
from tests import victims


@pytest.mark.parametrize("sigma_weight", [0, 0.5])
def test_follows_pytorchs_adam_from_the_tsi_start(estimator, x, y, sigma_weight):
    settings = {"max_samples": 3, "max_angle": 0.05}
    start = TSI(estimator, **settings).run(x[:1], y[:1]).matrix[0]
    result = CTRI(estimator, max_iter=12, sigma_weight=sigma_weight, **settings).run(x[:1], y[:1])

    cloud, matrix = torch.tensor(x[0]).double(), torch.tensor(start, requires_grad=True)
    adam, path = torch.optim.Adam([matrix], lr=5e-4), []
    for step in range(13):
        moved = (cloud - cloud.mean(0)) @ matrix.T + cloud.mean(0)
        logits = moved.max(0).values - moved.min(0).values
        margin = logits[0] - logits[1:].max()
        path.append((margin.item(), matrix.detach().numpy().copy()))
        sigma = torch.linalg.matrix_norm(matrix.T @ matrix - torch.eye(3), 2) if step else 0
        adam.zero_grad()
        (margin + sigma_weight * sigma).backward()
        adam.step()
    np.testing.assert_allclose(result.matrix[0], min(path, key=lambda p: p[0])[1], atol=1e-6)
    assert result.queries == 1 + 3 + 13 + 1


def test_stops_at_the_boundary_or_kappa_past_it():
    for kappa in 0, 10:
        attack = CTRI(victims.upright(0.8), max_samples=1, max_angle=0, kappa=kappa)
        result = attack.run(victims.pole())
        assert result.success.all()
        assert result.matrix[0, 2, 2] ** 2 == pytest.approx(0.8 - kappa / 100, abs=1.5e-3)


def test_reports_a_rotation_that_left_the_range():
    def leans(clouds):
        return 10 * (clouds[:, 0, :2] * (1, 0) + (0, 0.3))

    result = CTRI(tf.function(leans), max_angle=0.01, step_size=0.01).run(victims.pole())
    assert result.success.all()
    assert result.angles[0, 1] > 0.1
    assert not result.in_range.any()


def test_a_mirror_is_not_counted_as_a_rotation(estimator, x):
    attack = CTRI(estimator, family="both", max_angle=0.1, max_samples=1, max_iter=2)
    assert np.abs(attack.run(x).angles).max() < 0.11
