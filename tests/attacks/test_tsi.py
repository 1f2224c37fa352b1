import numpy as np
import pytest
from scipy import stats

from isorobust.attacks import TSI, Posterior
from isorobust.estimators import Estimator
from tests import victims


def leans_far(clouds):
    """Labels only: 1 where the pole's top has moved past x = sin 0.5, which is θy > 0.5."""
    return (clouds[:, 0, 0] > np.sin(0.5)).astype(int)


def test_a_single_cell_succeeds_as_often_as_uniform_draws():
    result = TSI(leans_far, max_samples=1, cells=1, max_angle=1).run(victims.pole(1000))
    assert stats.binomtest(result.success.sum(), 1000, 0.25).pvalue > 0.01
    assert stats.kstest(result.angles[:, 0], "uniform", (-1, 2)).pvalue > 0.01


def test_the_posterior_learns_where_the_model_breaks():
    attack = TSI(leans_far, max_samples=1, max_angle=(0, 1, 0))
    attack.generate(victims.pole(320))
    assert attack.posterior.alpha.shape == (1, 4, 1)
    assert attack.posterior.alpha.ravel()[:3].tolist() == [1, 1, 1]
    assert attack.posterior.beta.ravel()[3] == 1
    assert attack.run(victims.pole(100)).success_rate > 0.95
    attack.reset()
    assert attack.posterior.attempts == 0


def test_batch_size_one_is_the_papers_algorithm():
    """Algorithm 1 written out, fed with the same random numbers."""
    alpha, beta, expected = np.ones(8), np.ones(8), []
    for _ in range(12):
        for _ in range(3):
            rng = np.random.default_rng([7, int((alpha + beta - 2).sum())])
            cell = rng.beta(alpha, beta).argmax()
            angles = np.array(np.unravel_index(cell, (2, 2, 2))) + rng.random(3) - 1
            reward = angles[1] > 0.5
            alpha[cell] += reward
            beta[cell] += not reward
            if reward:
                break
        expected.append(reward)
    attack = TSI(leans_far, max_samples=3, cells=2, max_angle=1, batch_size=1, seed=7)
    assert attack.run(victims.pole(12)).success.tolist() == expected
    np.testing.assert_array_equal(attack.posterior.alpha.ravel(), alpha)
    np.testing.assert_array_equal(attack.posterior.beta.ravel(), beta)


def test_a_failure_is_the_attempt_with_the_least_true_probability():
    heights = []

    def victim(clouds):
        heights.extend(clouds[:, 0, 2])
        return np.column_stack([clouds[:, 0, 2], 0 * clouds[:, 0, 2]])

    result = TSI(victim, max_samples=20, max_angle=0.5).run(victims.pole())
    assert result.x_adv[0, 0, 2] == min(heights) < 0.95


def test_a_restored_posterior_continues_the_run(tmp_path):
    first = TSI(leans_far, max_angle=1)
    first.generate(victims.pole(5))
    first.posterior.save(tmp_path / "belief")
    second = TSI(leans_far, max_angle=1)
    second.posterior = Posterior.load(tmp_path / "belief")
    np.testing.assert_array_equal(first.generate(victims.pole(5)), second.generate(victims.pole(5)))
    with pytest.raises(ValueError, match="another max_angle"):
        TSI(leans_far, max_angle=2).posterior = first.posterior
    assert first.set_params(max_angle=2).posterior.attempts == 0


def test_heat_maps_average_along_the_other_axes():
    posterior = Posterior.uniform(np.array([(-1, 1)] * 3), 2)
    posterior.update(np.array([6, 6]), np.array([True, True]))  # The cell (1, 1, 0): 3/4.
    np.testing.assert_allclose(posterior.heat_map(0, 2), [[0.5, 0.5], [0.625, 0.5]])
    np.testing.assert_allclose(posterior.heat_map(2, 0), posterior.heat_map(0, 2).T)


@pytest.mark.parametrize(("family", "axes"), [("reflection", 2), ("both", 5)])
def test_mirrors_fool_a_model_that_no_rotation_does(family, axes):
    def handedness(clouds):
        return (np.linalg.det(clouds[:, 1:] - clouds[:, :1]) < 0).astype(int)

    corner = np.tile(np.eye(4, 3, -1), (300, 1, 1))
    assert not TSI(handedness, max_samples=2).run(corner).success.any()
    attack = TSI(handedness, family=family, cells=1, max_angle=0.01)
    result = attack.run(corner)
    assert result.success.all()
    assert attack.posterior.alpha.ndim == axes
    np.testing.assert_allclose(np.linalg.det(result.matrix), -1)
    assert (result.sigma == 0).all()
    normals = np.linalg.eigh(result.matrix + result.matrix.mT).eigenvectors[..., 0]
    assert (np.abs(normals).max(axis=0) > 0.95).all()


def test_a_random_victim_is_judged_by_a_fresh_draw():
    rng = np.random.default_rng(0)

    def noisy(clouds):
        """Ignores its input, and is wrong a third of the time."""
        return rng.random((len(clouds), 2)) * (1.5, 1)

    victim = Estimator(noisy)
    result = TSI(victim, max_samples=30, verbose=False).run(victims.pole(400), np.zeros(400))
    assert victim.behaviour.random
    assert stats.binomtest(result.success.sum(), result.attacked.sum(), 1 / 3).pvalue > 0.01


def test_random_labels_that_escape_detection_are_still_judged_afresh():
    rng, calls = np.random.default_rng(0), []

    def noisy(clouds):
        calls.append(1)
        return (rng.random(len(clouds)) < 0.2 * (len(calls) > 9)).astype(int)

    victim = Estimator(noisy)
    result = TSI(victim, max_samples=50, verbose=False).run(victims.pole(300), np.zeros(300))
    assert not victim.behaviour.random
    assert stats.binomtest(result.success.sum(), result.attacked.sum(), 0.2).pvalue > 0.01


def test_too_many_cells_are_refused():
    with pytest.raises(ValueError, match="more than 1,000,000 cells"):
        TSI(leans_far, cells=101)
