"""Models that are particular about their batch."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers

from isorobust.estimators import Estimator, load_model
from tests.estimators import spread
from tests.estimators.spread import InTorch, X, assert_all_fooled, pgd, rotation


def fixed(size):
    return tf.function(spread.in_tensorflow, input_signature=[tf.TensorSpec((size, 48, 3))])


def exported(size, **options):
    return torch.export.export(InTorch().eval(), (torch.rand(size, 48, 3),), **options).module()


def asserts_eight(logits):
    assert len(logits) == 8
    return logits


PARTICULAR = {
    "torch squeeze": lambda: InTorch(lambda z: z.squeeze()),
    "torch squeeze, then fails": lambda: InTorch(lambda z: z.squeeze().log_softmax(dim=1)),
    "tensorflow squeeze": lambda: tf.function(lambda x: tf.squeeze(spread.in_tensorflow(x))),
    "fixed at 1": lambda: fixed(1),
    "fixed at 2": lambda: fixed(2),
    "fixed at 7": lambda: fixed(7),
    "fixed by an assertion": lambda: InTorch(asserts_eight),
    "torch.export": lambda: exported(4, dynamic_shapes=({0: torch.export.Dim("batch")},)),
    "torch.export, fixed at 3": lambda: exported(3),
}


@pytest.mark.parametrize("name", PARTICULAR)
def test_any_batch_size_works(name):
    estimator = Estimator(PARTICULAR[name]())
    assert_all_fooled(pgd(estimator, batch_size=4))
    np.testing.assert_allclose(np.diff(estimator.scores(X)), np.diff(spread.in_numpy(X)), atol=1e-5)
    assert pgd(estimator).run(X[:1]).success.all()


@pytest.mark.parametrize("size", [1, 3])
def test_a_saved_model_with_a_fixed_batch(size, tmp_path):
    module = tf.Module()
    module.score = fixed(size)
    tf.saved_model.save(module, tmp_path, signatures=module.score)
    assert_all_fooled(pgd(load_model(tmp_path)))


def leaning(logits):
    """Alone, a cloud keeps its class. In a batch, the others' classes count against it."""
    return logits - 0.9 * logits.mean(0)


DEPENDENT = {
    "torch": lambda: InTorch(leaning),
    "torch with noise": lambda: InTorch(lambda z: leaning(z) + 1e-3 * torch.rand(z.shape)),
    "tensorflow": lambda: tf.function(
        lambda x: (z := spread.in_tensorflow(x)) - 0.9 * tf.reduce_mean(z, 0)
    ),
    "labels": lambda: lambda x: leaning(spread.in_numpy(x)).argmax(axis=1),
    "scaled by the batch": lambda: lambda x: spread.in_numpy(x / np.abs(x).max()),
}


@pytest.mark.parametrize("name", DEPENDENT)
def test_clouds_that_affect_each_other_are_judged_alone(name):
    estimator = Estimator(DEPENDENT[name]())
    with pytest.warns(UserWarning, match="depend on the other clouds.*judged alone") as caught:
        assert_all_fooled(rotation(estimator))
    np.testing.assert_array_equal(estimator.predict(X[[0, 3, 3]]), [0, 0, 0])
    assert len(caught) == 1
    assert str(caught[0].message) in estimator.notes


@pytest.mark.filterwarnings("ignore:The model's gradient")
def test_a_softmax_over_the_batch_is_not_called_robust_in_silence():
    with pytest.warns(UserWarning, match="says nothing about robustness"):
        result = rotation(InTorch(lambda z: z.log_softmax(dim=0))).run(X[:1])
    assert not result.success.any()


@pytest.mark.filterwarnings("error:The model")
def test_a_plain_model_keeps_its_whole_batch():
    module, sizes = InTorch(), []
    module.register_forward_hook(lambda _, inputs, output: sizes.append(len(output)))
    assert_all_fooled(pgd(module))
    assert max(sizes) == len(X)


class ReadsValues(layers.Layer):
    def call(self, clouds):
        assert np.isfinite(clouds.numpy()).all()
        return spread.in_tensorflow(clouds)

    def compute_output_shape(self, shape):
        return shape[0], 3


def test_a_keras_model_that_runs_only_eagerly():
    clouds = keras.Input((None, 3))
    model = keras.Model(clouds, layers.Activation("softmax")(1e4 * ReadsValues()(clouds)))
    model.compile(run_eagerly=True)
    assert_all_fooled(pgd(model))
    assert_all_fooled(pgd(lambda x: model(x)))


@pytest.mark.slow
def test_functions_that_run_eagerly(model):
    tf.config.run_functions_eagerly(True)
    try:
        assert_all_fooled(pgd(tf.function(lambda x: tf.nn.softmax(1e4 * spread.in_tensorflow(x)))))
        assert pgd(model).run(X[:1]).success.all()
    finally:
        tf.config.run_functions_eagerly(False)
