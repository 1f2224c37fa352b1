"""A model without gradients is simply that, however it lacks them."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from art.estimators.certification.randomized_smoothing import (
    NumpyRandomizedSmoothing,
    PyTorchRandomizedSmoothing,
)
from art.estimators.classification import PyTorchClassifier

from isorobust.estimators import Estimator
from tests.estimators import spread
from tests.estimators.spread import InTorch, X, assert_all_fooled, pgd, rotation

LOSS = torch.nn.CrossEntropyLoss()


class NoGrad(InTorch):
    forward = torch.no_grad()(InTorch.forward)


class InferenceMode(InTorch):
    forward = torch.inference_mode()(InTorch.forward)


class FrozenBackbone(InTorch):
    def forward(self, clouds):
        with torch.no_grad():
            features = clouds.var(dim=1)
        return self.head(features)


def in_art(module):
    return PyTorchClassifier(module, LOSS, (48, 3), 3)


WITHOUT = {
    "no_grad": NoGrad,
    "inference_mode": InferenceMode,
    "frozen backbone": FrozenBackbone,
    "frozen backbone in ART": lambda: in_art(FrozenBackbone()),
    "rounded": lambda: InTorch(lambda z: (100 * z).round() / 100),
    "rounded in TensorFlow": lambda: tf.function(
        lambda x: tf.sign(z := spread.in_tensorflow(x)) * tf.floor(100 * z) / 100
    ),
}


@pytest.mark.parametrize("name", WITHOUT)
def test_lost_gradients_are_named_and_done_without(name):
    estimator = Estimator(WITHOUT[name]())
    with pytest.warns(UserWarning, match="gives no gradients"):
        result = rotation(estimator).run(X)
    assert result.success.all()
    assert (spread.classes(result.x_adv) != spread.Y).all()
    with pytest.raises(ValueError, match="PGD needs gradients"):
        pgd(estimator).run(X)


@pytest.mark.filterwarnings("ignore")  # PyTorch has much to say about its quantisation.
def test_a_quantised_model():
    model = torch.ao.quantization.quantize_dynamic(InTorch().eval())
    estimator = Estimator(model)
    result = rotation(estimator).run(X)
    alone = [int(model(torch.tensor(cloud[None])).argmax()) for cloud in result.x_adv]
    assert result.success.all()
    assert (alone != spread.Y).all()
    with pytest.raises(ValueError, match="PGD needs gradients"):
        pgd(estimator).run(X)


@pytest.mark.parametrize(
    "build",
    [
        lambda: PyTorchRandomizedSmoothing(InTorch(), LOSS, (48, 3), 3, sample_size=3, scale=1e-4),
        lambda: NumpyRandomizedSmoothing(in_art(InTorch()), sample_size=3, scale=1e-4),
    ],
)
@pytest.mark.filterwarnings("ignore:The model's probabilities")
def test_a_smoothed_art_classifier(build):
    # Three votes are so few that ART would abstain on every cloud.
    assert_all_fooled(rotation(build()))
    with pytest.raises(ValueError, match="PGD needs gradients"):
        pgd(build()).run(X)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
@pytest.mark.parametrize("wrap", [lambda module: module, in_art])
def test_a_call_without_autograd_just_works(mode, wrap):
    model = wrap(InTorch(lambda z: z.softmax(1)))
    with mode():
        assert_all_fooled(pgd(model))
        assert not torch.is_grad_enabled()


def test_frozen_weights_still_pass_gradients():
    module = InTorch().requires_grad_(False)
    assert_all_fooled(pgd(module))
    assert_all_fooled(pgd(lambda x: module(torch.as_tensor(x))))


def test_a_gradient_that_vanishes_on_some_clouds_is_not_silent():
    model = InTorch(lambda z: z.clamp(0.1, 5))
    small, large = X[:1], 9 * X[:1] * np.float32([1, 0, 0])
    with pytest.warns(UserWarning, match="zero or not finite for some clouds"):
        result = pgd(model).run(np.concatenate([small, large]))
    assert result.success.tolist() == [True, False]
