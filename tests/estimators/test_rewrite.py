import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from isorobust.estimators import Estimator, rewrite

POINTS = 37


def chain(*steps):
    return lambda x: keras.Sequential(list(steps))(x)


def with_t_net(x):
    hidden = layers.GlobalMaxPooling1D()(layers.Conv1D(8, 1, activation="relu")(x))
    x = layers.Dot((2, 1))([x, layers.Reshape((3, 3))(layers.Dense(9)(hidden))])
    return layers.GlobalMaxPooling1D()(layers.Activation("relu")(layers.Conv1D(8, 1)(x)))


def max_and_mean(x):
    x = layers.LeakyReLU(0.2)(layers.BatchNormalization()(layers.Dense(8, use_bias=False)(x)))
    return layers.Concatenate()([ops.max(x, axis=1), layers.GlobalAveragePooling1D()(x)])


def masked(x):
    x = layers.Dense(8)(layers.Masking()(x))
    return layers.GlobalAveragePooling1D()(x)


def norm(**settings):
    return layers.BatchNormalization(**settings)


def pool(**settings):
    return layers.GlobalMaxPooling1D(**settings)


# The network, and how many of its pools the rewrite must take.
NETWORKS = {
    "usual": (lambda: chain(layers.Conv1D(8, 1), norm(), layers.ReLU(), pool()), 1),
    "norm last": (lambda: chain(layers.Dense(8, "relu"), norm(), layers.Dropout(0.5), pool()), 1),
    "two norms": (lambda: chain(layers.Dense(8, "tanh"), norm(), layers.ReLU(), norm(), pool()), 1),
    "bare norm": (lambda: chain(layers.Dense(8), norm(scale=False, center=False), pool()), 1),
    "kept axis": (lambda: chain(layers.Dense(8), pool(keepdims=True), layers.Flatten()), 1),
    "window": (lambda: chain(layers.Dense(8), layers.MaxPooling1D(POINTS), layers.Flatten()), 1),
    "t-net": (lambda: with_t_net, 2),
    "branches": (lambda: max_and_mean, 1),
    "short window": (lambda: chain(layers.Dense(8), layers.MaxPooling1D(9), layers.Flatten()), 0),
    "gelu": (lambda: chain(layers.Dense(8), norm(), layers.Activation("gelu"), pool()), 0),
    "swish": (lambda: chain(layers.Dense(8, "swish"), pool()), 0),
    "wide kernel": (lambda: chain(layers.Dense(8), layers.Conv1D(8, 2), pool()), 0),
    "norm over points": (lambda: chain(layers.Dense(8), norm(axis=1), pool()), 0),
    "max over channels": (lambda: chain(layers.Dense(8), pool(data_format="channels_first")), 0),
    "masked": (lambda: masked, 0),
}


def random_model(network):
    clouds = keras.Input((POINTS, 3))
    model = keras.Model(clouds, layers.Dense(4)(network(clouds)))
    rng = np.random.default_rng(0)
    for weight in model.weights:  # Half of the batch-norm scales turn out negative.
        values = rng.normal(size=weight.shape)
        weight.assign(np.abs(values) + 0.1 if "variance" in weight.name else values)
    return model


def values_and_gradient(function, x):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        values = function(x)
        loss = tf.reduce_sum(values * np.arange(4, dtype="float32"))
    return values, tape.gradient(loss, x)


@pytest.mark.parametrize("name", NETWORKS)
def test_values_and_gradients_match_the_original(name, monkeypatch):
    network, pools = NETWORKS[name]
    model, calls = random_model(network()), []
    fast = rewrite.max_of_linear
    monkeypatch.setattr(rewrite, "max_of_linear", lambda *args: calls.append(1) or fast(*args))
    x = np.random.default_rng(1).normal(size=(3, POINTS, 3)).astype("float32")
    x[:, -5:] *= name != "masked"

    any_size = [tf.TensorSpec((None, None if pools else POINTS, 3))]
    traced = tf.function(lambda x: rewrite.rewritten(model, x), any_size, autograph=False)
    found = values_and_gradient(traced, x)
    for ours, theirs in zip(found, values_and_gradient(model, x), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5 * np.abs(theirs).max())
    assert len(calls) == pools


def test_the_estimator_takes_the_rewrite_only_if_it_agrees(monkeypatch):
    model, calls = random_model(NETWORKS["usual"][0]()), []
    x = np.random.default_rng(1).normal(size=(3, POINTS, 3)).astype("float32")
    fast = rewrite.max_of_linear
    for error in 0, 0.1:
        monkeypatch.setattr(
            rewrite, "max_of_linear", lambda *a, e=error: calls.append(1) or fast(*a) + e
        )
        estimator = Estimator(model)
        estimator.logits(x)
        calls.clear()
        np.testing.assert_allclose(estimator.logits(x), model(x), atol=1e-4)
        assert bool(calls) == (error == 0)


def test_a_model_with_its_own_call_runs_as_it_is():
    class Doubled(keras.Sequential):
        def call(self, inputs):
            return 2 * super().call(inputs)

    model = Doubled([keras.Input((None, 3)), layers.Dense(4), pool()])
    assert not rewrite.can_rewrite(model)
