import keras
import numpy as np
import pytest

from isorobust.data.augmentation import RandomJitter, RandomScale, RandomShift, RandomTurn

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
