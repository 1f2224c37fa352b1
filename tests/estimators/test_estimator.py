"""Every kind of victim gives the margins and gradients of the same classifier."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from art.estimators.classification import (
    BlackBoxClassifier,
    PyTorchClassifier,
    TensorFlowV2Classifier,
)
from keras import layers

from isorobust.estimators import Estimator, load_model
from tests import victims
from tests.victims import TorchExtents, small_pointnet

SHAPE = (48, 3)
# Large enough to leave a softmax nothing but zeros and ones.
HUGE = 1e3


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.inner = small_pointnet(HUGE)

    def call(self, clouds):
        return keras.ops.softmax(self.inner(clouds))


def channels_first_keras():
    return keras.Sequential([keras.Input((3, 48)), layers.Permute((2, 1)), small_pointnet()])


def art_torch():
    return PyTorchClassifier(TorchExtents(), torch.nn.CrossEntropyLoss(), SHAPE[::-1], 3)


def closure(model, call):
    return lambda clouds: call(model, clouds)


def reads_static_shapes(model, clouds):
    return model(tf.reshape(clouds, (clouds.shape[0], clouds.shape[1], 3)))


def beyond_xla(model, clouds):
    return model(clouds) + 0 * tf.strings.to_number(tf.strings.as_string(tf.size(clouds)))


# The victim, and the scale of its logits.
WITH_GRADIENTS = {
    "keras": (small_pointnet, 1),
    "keras softmax": (lambda: small_pointnet(HUGE, "softmax"), HUGE),
    "softmax layer": (lambda: keras.Sequential([small_pointnet(HUGE), layers.Softmax()]), HUGE),
    "subclassed softmax": (Subclassed, HUGE),
    "keras channels first": (channels_first_keras, 1),
    "tf.function softmax": (lambda: tf.function(small_pointnet(HUGE, "softmax")), HUGE),
    "lambda softmax": (lambda: closure(small_pointnet(HUGE, "softmax"), lambda m, x: m(x)), HUGE),
    "lambda of tf.function": (
        lambda: closure(tf.function(small_pointnet(HUGE, "softmax")), lambda m, x: m(x)),
        HUGE,
    ),
    "own softmax": (
        lambda: closure(small_pointnet(), lambda m, x: tf.exp(tf.nn.log_softmax(m(x)))),
        1,
    ),
    "static shapes": (lambda: closure(small_pointnet(), reads_static_shapes), 1),
    "beyond XLA": (lambda: closure(small_pointnet(), beyond_xla), 1),
    "torch": (TorchExtents, 1),
    "torch double": (lambda: TorchExtents().double(), 1),
    "torch tuple": (lambda: TorchExtents(lambda z: (z.log_softmax(1), None)), 1),
    "torch softmax": (lambda: TorchExtents(lambda z: (HUGE * z).softmax(1)), HUGE),
    "torch lambda": (lambda: closure(TorchExtents().eval(), lambda m, x: m(x.mT)), 1),
    "art torch": (art_torch, 1),
    "art softmax": (lambda: TensorFlowV2Classifier(small_pointnet(1, "softmax"), 3, SHAPE), 1),
}


def feedback(victim, x, y, gradient):
    estimator = victim if isinstance(victim, Estimator) else Estimator(victim)
    np.testing.assert_array_equal(estimator.predict(x), y)
    assert estimator.has_gradients == gradient
    return estimator.feedback(x, y.astype("int32"), np.zeros(len(x), bool), gradient)


def expected_margin_and_gradient(x, y):
    logits, gradient = victims.extents(x), np.zeros_like(x)
    rival = np.argsort(logits, axis=1)[:, -2]
    rows = np.arange(len(x))
    for axis, sign in (y, 1), (rival, -1):
        gradient[rows, x[rows, :, axis].argmax(axis=1), axis] += sign
        gradient[rows, x[rows, :, axis].argmin(axis=1), axis] -= sign
    return logits[rows, y] - logits[rows, rival], gradient


def assert_matches(victim, scale, x, y):
    found, (margin, gradient) = feedback(victim, x, y, True), expected_margin_and_gradient(x, y)
    np.testing.assert_allclose(found.margin / scale, margin, atol=1.1e-3)
    np.testing.assert_allclose(found.gradient / scale, gradient, atol=1e-4)


@pytest.mark.parametrize("name", WITH_GRADIENTS)
def test_margins_and_gradients(name, x, y):
    build, scale = WITH_GRADIENTS[name]
    assert_matches(build(), scale, x[:3], y[:3])


def test_a_saved_models_saturated_softmax(tmp_path, x, y):
    small_pointnet(HUGE, "softmax").export(tmp_path, verbose=False)
    assert_matches(load_model(tmp_path), HUGE, x[:3], y[:3])


@pytest.mark.parametrize(
    "build",
    [
        lambda: victims.extents,
        lambda: closure(small_pointnet(), lambda m, x: m(np.array(x))),
        lambda: closure(small_pointnet(), lambda m, x: tf.stop_gradient(m(x))),
        lambda: Estimator(lambda x: victims.extents(x.mT), channels_first=True),
        lambda: Estimator(lambda x: victims.extents(x / 2), preprocess=lambda x: 2 * x),
        lambda: Estimator(small_pointnet(), framework="numpy"),
    ],
)
def test_scores_without_gradients(build, x, y):
    margin, _ = expected_margin_and_gradient(x, y)
    np.testing.assert_allclose(feedback(build(), x, y, False).margin, margin + 1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "victim",
    [
        lambda x: victims.extents(x).argmax(axis=1),
        lambda x: victims.extents(x).argmax(axis=1).tolist(),
        lambda x: tf.argmax(tf.reduce_max(x, 1) - tf.reduce_min(x, 1), axis=1),
        BlackBoxClassifier(lambda x: np.eye(3)[victims.extents(x).argmax(axis=1)], SHAPE, 3),
    ],
)
def test_labels_alone(victim, x, y):
    estimator = Estimator(victim)
    assert (feedback(estimator, x, y, False).margin > 0).numpy().all()
    other, untargeted = ((y + 1) % 3).astype("int32"), np.zeros(len(x), bool)
    assert (estimator.feedback(x, other, untargeted, False).margin < 0).numpy().all()
    assert (estimator.feedback(x, other, ~untargeted, False).margin > 0).numpy().all()


@pytest.mark.parametrize("build", [small_pointnet, TorchExtents, art_torch])
def test_gradients_pass_through_preprocess(build, x, y):
    assert_matches(Estimator(build(), preprocess=lambda clouds: 3 * clouds), 3, x[:3], y[:3])


def test_a_stated_output_wins_over_detection(x):
    model = small_pointnet(1, "softmax")
    stated = Estimator(lambda clouds: model(clouds).numpy(), outputs="logits")
    np.testing.assert_allclose(stated.logits(x), model(x))


def test_numpy_victims_get_float32_arrays_of_their_own(x):
    def victim(clouds):
        assert (type(clouds), clouds.dtype) == (np.ndarray, np.float32)
        scores, clouds[...] = victims.extents(clouds), 0
        return scores

    before = x.copy()
    feedback(victim, x, victims.extents(x).argmax(axis=1), False)
    np.testing.assert_array_equal(x, before)


def test_a_torch_module_is_left_as_it_came(x, y):
    module = TorchExtents()
    module.lift.eval()
    state, rng = {k: v.clone() for k, v in module.state_dict().items()}, torch.get_rng_state()
    feedback(module, x, y, True)
    assert [m.training for m in module.modules()] == [True, False, True, True]
    assert all(torch.equal(value, state[name]) for name, value in module.state_dict().items())
    assert all(weight.grad is None for weight in module.parameters())
    assert torch.equal(rng, torch.get_rng_state())


@pytest.mark.parametrize(
    ("victim", "cause"),
    [
        (lambda x: x, r"shape \(2, 48, 3\)"),
        (lambda x: np.array(["chair"] * len(x)), "must return a score per class"),
        (lambda x: np.nan * x[:, 0], "returns NaN"),
        (lambda x: {"a": x[:, 0], "b": x[:, 1]}, "named 'logits'"),
        (
            keras.Sequential([keras.Input((9, 3)), layers.Flatten(), layers.Dense(2)]),
            "fails on clouds of 48 points",
        ),
    ],
)
def test_a_wrong_victim_is_named(victim, cause, x):
    with pytest.raises(ValueError, match=cause):
        Estimator(victim).predict(x)


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match="Cannot attack a str"):
        Estimator("model.keras")
    with pytest.raises(ValueError, match="outputs must be one of"):
        Estimator(victims.extents, outputs="scores")


@pytest.mark.slow
def test_foreign_frameworks_are_not_imported():
    program = """
import sys, numpy
from isorobust.attacks import TSI
TSI(lambda x: x.max(axis=1), max_samples=1).generate(numpy.eye(5, 3)[None])
assert not {"torch", "art", "foolbox"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
