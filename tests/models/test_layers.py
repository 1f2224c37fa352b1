"""Each fast layer against its textbook form."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st
from keras import layers
from scipy.spatial.transform import Rotation

from isorobust.geometry import batches
from isorobust.models import pooling
from isorobust.models.layers import OrthogonalityPenalty, PointwiseBlock


def with_gradients(function, *inputs, variables=()):
    inputs = [tf.constant(value, "float32") for value in inputs]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        values = function(*inputs)
        loss = tf.reduce_sum(tf.sin(values))
    return [values, *tape.gradient(loss, [*inputs, *variables])]


def assert_all_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("accelerator", [False, True])
@given(batch=st.integers(1, 3), points=st.integers(1, 70))
@example(batch=2, points=2500)
def test_max_of_linear(accelerator, batch, points):
    rng = np.random.default_rng(points)
    inputs = rng.normal(size=(batch, points, 4)), rng.normal(size=(4, 5))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "on_accelerator", lambda: accelerator)
        found = with_gradients(pooling.max_of_linear, *inputs)
    assert_all_close(found, with_gradients(lambda x, w: tf.reduce_max(x @ w, axis=1), *inputs))


def test_tied_points_share_one_gradient():
    values, gradient, _ = with_gradients(pooling.max_of_linear, np.ones((1, 40, 1)), [[2.0]])
    assert values == 2
    assert np.sum(gradient) == pytest.approx(2 * np.cos(2))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("pool", [False, True])
def test_a_pointwise_block_is_dense_norm_relu_and_max(pool, training):
    rng = np.random.default_rng(0)
    x, block = rng.normal(1, 2, (4, 20, 3)), PointwiseBlock(6, pool)
    stock = [
        layers.Dense(6, use_bias=False),
        layers.BatchNormalization(momentum=0.9),
        layers.ReLU(),
    ]
    stock = keras.Sequential(stock + [layers.GlobalMaxPooling1D()] * pool)
    weights = [rng.normal(size=(3, 6)), *rng.normal(size=(3, 6)), rng.uniform(0.5, 2, 6)]
    results = []
    for layer in block, stock:
        layer.build(x.shape)
        layer.set_weights(weights)
        call = functools.partial(layer, training=training)
        results.append(
            with_gradients(call, x, variables=layer.trainable_weights) + layer.get_weights()
        )
    assert_all_close(*results)


def test_the_orthogonality_penalty():
    rotations = Rotation.random(4, rng=0).as_matrix()
    assert float(OrthogonalityPenalty(1)(rotations)) == pytest.approx(0, abs=1e-12)
    assert float(OrthogonalityPenalty(0.5)(2 * rotations)) == pytest.approx(0.5 * 4 * 3 * 9)
