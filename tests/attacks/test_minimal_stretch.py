import numpy as np
import pytest
import tensorflow as tf
from scipy.linalg import sqrtm

from isorobust.attacks import MinimalStretch
from isorobust.attacks.minimal_stretch import _through_square_root
from tests import victims


@pytest.mark.parametrize("threshold", [0.95, 0.7, 0.2])
def test_finds_the_least_stretch_of_a_closed_form(threshold):
    """With no turn allowed, the squared height is S[2, 2]², and at least 1 − σ."""
    result = MinimalStretch(victims.upright(threshold), max_angle=0).run(victims.pole())
    assert result.success.all()
    assert result.sigma[0] == pytest.approx(1 - threshold, rel=0.02)
    assert result.sigma[0] >= 1 - threshold


def test_turning_does_what_it_can_first():
    victim = victims.upright(0.7)
    assert MinimalStretch(victim, max_angle=0.6).run(victims.pole()).sigma == 0
    result = MinimalStretch(victim, max_angle=0.2).run(victims.pole())
    assert result.success.all()
    assert 0 < result.sigma[0] <= 1.02 * (1 - 0.7 / np.cos(0.2) ** 4)
    assert result.in_range.all()


def test_the_budget_holds():
    result = MinimalStretch(victims.upright(0.5), max_angle=0, max_sigma=0.3).run(victims.pole())
    assert not result.success.any()
    assert 0.299 < result.sigma[0] <= 0.3
    with pytest.raises(ValueError, match="below 1"):
        MinimalStretch(victims.upright(0.5), max_sigma=1)


@pytest.mark.parametrize("squares", [(1, 1, 1), (0.2, 1.5, 1.5), (0.3, 1.1, 1.9)])
def test_the_square_roots_gradient_matches_finite_differences(squares):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(3, 3))).Q
    square, weights, nudge = axes * squares @ axes.T, *rng.normal(size=(2, 3, 3))
    nudge = 1e-6 * (nudge + nudge.T)
    expected = (weights * (sqrtm(square + nudge) - sqrtm(square - nudge))).sum() / 2
    arguments = weights, np.sqrt(np.array(squares, float)), axes
    gradient = _through_square_root(*(tf.constant(value[None]) for value in arguments))
    assert (gradient.numpy() * nudge).sum() == pytest.approx(expected, rel=1e-5)
