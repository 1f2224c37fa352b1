"""What the attacks that apply a matrix promise beyond the contract."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from isorobust.attacks import CTRI, TSI, MinimalStretch, WorstCaseRotation
from isorobust.estimators import Estimator
from tests import victims
from tests.attacks.settings import maker


@pytest.fixture(params=[TSI, CTRI, WorstCaseRotation, MinimalStretch], ids=lambda cls: cls.__name__)
def make(request):
    return maker(request.param)


def test_describes_what_it_did(make, estimator, x):
    x += np.float32([0.05, -0.03, 0.02])
    attack = make(estimator)
    result = attack.run(x)
    centroid = x.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(
        result.x_adv, (x - centroid) @ result.matrix.mT + centroid, atol=1e-6
    )
    gram = result.matrix.mT @ result.matrix - np.eye(3)
    np.testing.assert_allclose(result.sigma, np.linalg.norm(gram, 2, axis=(1, 2)), atol=1e-9)
    assert attack.run(x[:0], []).matrix.shape == (0, 3, 3)


def test_a_range_is_in_radians_for_one_axis_or_three(make, estimator):
    for wrong, cause in (45, "radians"), ((1, 1), "one per axis"):
        with pytest.raises(ValueError, match=cause):
            make(estimator, max_angle=wrong)


def test_small_ranges_hold_and_failures_are_flagged_best_attempts(make, estimator, model, x, y):
    attack = make(estimator, max_angle=(0.02, 0, 0.05))
    weak = {"max_iter": 3, "step_size": 1e-3} if isinstance(attack, CTRI) else {}
    attack.set_params(**weak, **({"max_sigma": 0.01} if isinstance(attack, MinimalStretch) else {}))
    result = attack.run(x, y)
    assert result.attacked.all()
    assert not result.success.any()
    np.testing.assert_array_equal(victims.classify(model, result.x_adv), y)
    assert (result.x_adv != x).any(axis=(1, 2)).all()
    left, _, right = np.linalg.svd(result.matrix)
    angles = Rotation.from_matrix(left @ right).as_euler("XYZ")
    np.testing.assert_allclose(result.angles, angles, atol=1e-9)
    np.testing.assert_array_equal(
        result.in_range, (abs(angles) <= attack.limits + 1e-9).all(axis=1)
    )
    assert result.in_range.all() or isinstance(attack, CTRI)


@pytest.mark.slow
def test_extra_columns_move_only_when_declared_normals(make, x):
    victim = Estimator(victims.small_pointnet(columns=7))
    # Every cloud lies in a plane, whose normal is known whatever the matrix does.
    x[..., 2] = 0.3 * x[..., 0]
    normal = np.float32([0.3, 0, -1])
    x = np.concatenate([x, np.broadcast_to(normal, x.shape), x[..., :1]], axis=-1)

    x_adv = make(victim, normals=True, max_angle=0.3).generate(x)
    along_plane = x_adv[:, 1:, :3] - x_adv[:, :1, :3]
    np.testing.assert_allclose((along_plane * x_adv[:, 1:, 3:6]).sum(axis=-1), 0, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(x_adv[..., 3:6], axis=-1), 1.09**0.5, rtol=1e-5)
    np.testing.assert_array_equal(x_adv[..., 6], x[..., 6])
    with pytest.raises(ValueError, match="needs 6 columns"):
        make(victim, normals=True).generate(x[..., :3])
