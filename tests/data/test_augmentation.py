import keras
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from isorobust.data.augmentation import (
    RandomJitter,
    RandomRotation,
    RandomScale,
    RandomShift,
    RandomTurn,
    RotationNoise,
)

ONES = np.ones((500, 2, 3), "float32")


@pytest.mark.parametrize(
    ("layer", "low", "high"),
    [
        (RandomScale(0.5, 2, seed=0), 0.5, 2),
        (RandomShift(0.1, seed=0), 0.9, 1.1),
        (RandomJitter(seed=0), 0.98, 1.02),
    ],
)
def test_fills_its_range_in_training_only_and_survives_saving(layer, low, high):
    layer = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    np.testing.assert_array_equal(layer(ONES), ONES)
    values = np.array(layer(ONES, training=True))
    np.testing.assert_allclose((values.min(), values.max()), (low, high), atol=0.01)


def test_a_turn_keeps_heights_and_radii():
    turned = np.array(RandomTurn("y", seed=0)(ONES, training=True))
    np.testing.assert_allclose(turned[..., 1], 1)
    np.testing.assert_allclose(np.linalg.norm(turned, axis=-1), 3**0.5, rtol=1e-6)
    assert np.ptp(np.arctan2(turned[..., 0], turned[..., 2])) > 6.2


def rotations(layer):
    """What a saved and reloaded layer does to 2,000 triads that lie off the origin."""
    layer = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    triads = np.tile(np.concatenate([np.eye(3), -np.eye(3)]) + 2, (2000, 1, 1))
    return Rotation.from_matrix((np.array(layer(triads, training=True))[:, :3] - 2).mT)


def test_p_rotation_turns_that_share_within_its_range():
    angles = rotations(RandomRotation(0.3, (0.5, 0.2, 0), seed=0)).as_euler("XYZ")
    assert np.mean(np.abs(angles).max(axis=1) > 1e-5) == pytest.approx(0.3, abs=0.03)
    np.testing.assert_allclose(np.abs(angles).max(axis=0), (0.5, 0.2, 0), atol=0.01)


def test_rotation_noise_has_its_sigma_about_each_axis():
    spread = rotations(RotationNoise(0.1, seed=0)).as_rotvec().std(axis=0)
    np.testing.assert_allclose(spread, 0.1, rtol=0.06)
