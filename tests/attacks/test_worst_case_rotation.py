import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy.spatial.transform import Rotation

from isorobust.attacks import WorstCaseRotation
from isorobust.estimators import Estimator
from tests import victims


@pytest.mark.parametrize(("max_angle", "fooled"), [(0.299, False), (0.301, True)])
def test_finds_the_corner_that_a_closed_form_names(max_angle, fooled):
    # A pole's height after the turn is cos θx · cos θy.
    attack = WorstCaseRotation(victims.upright(np.cos(0.3) ** 4), max_angle=max_angle)
    assert attack.run(victims.pole()).success[0] == fooled


def test_yaw_cannot_tilt_a_pole():
    result = WorstCaseRotation(victims.upright(0.99), max_angle=(0, 0, np.pi)).run(victims.pole())
    assert not result.success.any()
    assert (result.angles[:, :2] == 0).all()


@pytest.mark.parametrize("framework", ["tensorflow", "numpy"])
def test_climbs_to_a_small_region_inside_the_range(framework):
    """Only rotations that bring the pole within 0.06 of one direction fool this model."""
    goal = np.float32([0.21, -0.13, 0.969])

    def victim(clouds):
        distance = tf.norm(clouds[:, 0] - goal, axis=1)
        return tf.stack([distance, 0.06 + 0 * distance], axis=1)

    settings = {"estimator": Estimator(victim, framework=framework), "max_angle": 0.4}
    assert not WorstCaseRotation(max_iter=0, **settings).run(victims.pole()).success.any()
    assert WorstCaseRotation(**settings).run(victims.pole()).success.all()


@pytest.mark.parametrize("max_angle", [0.3, 0.6])
def test_fools_every_cloud_that_a_dense_grid_does(estimator, max_angle):
    x = victims.boxes(60, seed=3)
    y, centroid = victims.extents(x).argmax(axis=1), x.mean(axis=1, keepdims=True)
    grid = list(itertools.product(np.linspace(-max_angle, max_angle, 9), repeat=3))
    fooled = np.zeros(len(x), bool)
    for matrix in Rotation.from_euler("XYZ", grid).as_matrix():
        fooled |= victims.extents((x - centroid) @ matrix.T + centroid).argmax(axis=1) != y
    assert fooled.any()
    result = WorstCaseRotation(estimator, max_angle=max_angle).run(x, y)
    assert result.success[fooled].all()


def test_labels_alone_are_enough(x):
    attack = WorstCaseRotation(lambda clouds: victims.extents(clouds).argmax(axis=1))
    assert attack.run(x).success.all()
