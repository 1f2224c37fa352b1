import keras
import numpy as np
import pytest
import tensorflow as tf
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


ROTATIONS = RandomTurn, RandomRotation, RotationNoise
EVERY_LAYER = RandomScale, RandomShift, RandomJitter, *ROTATIONS


def facets(count=20):
    """Clouds that each lie in a plane off the origin, with its normal and then a colour."""
    rng = np.random.default_rng(0)
    frames = Rotation.random(count, rng=rng).as_matrix()
    points = rng.normal(size=(count, 12, 2)) @ frames[:, :2] + 3
    normals = np.repeat(frames[:, 2:], 12, axis=1)
    return np.concatenate([points, normals, rng.random((count, 12, 3))], axis=2, dtype="float32")


@pytest.mark.parametrize("kind", EVERY_LAYER)
@pytest.mark.parametrize("columns", [3, 4, 9])
def test_padding_stays_and_the_points_move_as_they_do_without_it(kind, columns):
    x = facets()[..., :columns]
    padded = np.array(kind(seed=0)(np.pad(x, [(0, 0), (0, 30), (0, 0)]), training=True))
    assert not padded[:, 12:].any()
    assert np.abs(padded[:, :12] - x).max() > 0.01
    # Jitter draws a number for each row, so only its size can agree.
    tolerance = 0.041 if kind is RandomJitter else 1e-5
    np.testing.assert_allclose(padded[:, :12], kind(seed=0)(x, training=True), atol=tolerance)


@pytest.mark.parametrize("kind", [RandomScale, RandomShift, *ROTATIONS])
def test_normals_stay_perpendicular_and_of_unit_length_in_a_compiled_step(kind):
    x, layer = facets(), kind(seed=0)
    moved = tf.function(lambda x: layer(x, training=True), jit_compile=True)(x).numpy()
    edges = np.diff(moved[..., :3], axis=1)
    np.testing.assert_allclose((edges * moved[:, 1:, 3:6]).sum(axis=2), 0, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(moved[..., 3:6], axis=2), 1, atol=1e-6)
    assert np.array_equal(moved[..., 6:], x[..., 6:])


@pytest.mark.parametrize("kind", ROTATIONS)
def test_other_columns_move_only_if_they_are_said_to_be_normals(kind):
    def changes(x, **options):
        return np.abs(kind(seed=0, **options)(x, training=True).numpy() - x)[..., 3:].max() > 0

    coloured = facets()[..., [0, 1, 2, 6, 7, 8]]
    assert not changes(coloured)
    assert changes(coloured, normals=True)
    assert not changes(facets(), normals=False)
    with pytest.raises(ValueError, match="needs 6 columns"):
        changes(ONES, normals=True)
