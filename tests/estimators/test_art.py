"""ART's own tools accept our attacks."""

import keras
import numpy as np
import pytest
import torch
from art.defences.trainer import AdversarialTrainer
from art.estimators.classification import PyTorchClassifier, TensorFlowV2Classifier
from art.metrics import adversarial_accuracy
from torch.nn import CrossEntropyLoss

from isorobust.attacks import TSI, WorstCaseRotation
from isorobust.estimators import Estimator
from tests import victims
from tests.estimators.spread import InTorch


def classifier(model):
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    return TensorFlowV2Classifier(model, 3, (48, 3), loss, keras.optimizers.SGD(0.01))


def test_adversarial_accuracy(model, x, y):
    victim = classifier(model)
    attack = WorstCaseRotation(victim, max_angle=0.4)
    expected = 1 - attack.run(x, y).success_rate
    assert 0 < expected < 1
    assert np.isclose(adversarial_accuracy(victim, x, y, attack_crafter=attack), expected)


def test_the_trainer_attacks_the_current_weights_in_every_batch(x, y):
    model = victims.small_pointnet()
    model.layers[1].trainable = False
    victim, kernels = classifier(model), []

    class Watched(TSI):
        def generate(self, x, y=None):
            kernels.append(model.layers[-1].kernel.numpy().tobytes())
            return super().generate(x, y)

    attack = Watched(victim)
    AdversarialTrainer(victim, [attack]).fit(x, np.eye(3)[y], batch_size=5, nb_epochs=2)
    assert len(set(kernels)) == 4
    assert attack.posterior.attempts > 0


@pytest.mark.parametrize("channels_first", [False, True])
def test_clip_values_are_in_the_layout_of_our_clouds(channels_first, x):
    high = np.float32([1, 2, 3])
    if channels_first:
        module, shape, bound = victims.TorchExtents(), (3, 48), high[:, None]
    else:
        module, shape, bound = InTorch(), (48, 3), high
    victim = PyTorchClassifier(module, CrossEntropyLoss(), shape, 3, clip_values=(-bound, bound))
    estimator = Estimator(victim)
    estimator.prepare(x)
    clipped = np.clip(np.full((48, 3), 9), *estimator.clip_values)
    np.testing.assert_array_equal(clipped, np.tile(high, (48, 1)))


def test_the_layout_that_a_classifier_declares_is_used(x):
    # This module runs in either layout.
    module = InTorch()
    module.register_forward_pre_hook(lambda _, inputs: inputs[0].mT)
    module.head = torch.nn.Identity()
    victim = PyTorchClassifier(module, CrossEntropyLoss(), (3, 48), 3)
    np.testing.assert_array_equal(Estimator(victim).predict(x), x.var(axis=1).argmax(axis=1))


def test_the_trainer_with_a_channels_first_classifier(x, y):
    module = victims.TorchExtents()
    optimizer = torch.optim.SGD(module.parameters(), 1e-3)
    victim = PyTorchClassifier(module, CrossEntropyLoss(), (3, 48), 3, optimizer)
    x_adv = WorstCaseRotation(victim).generate(x.swapaxes(1, 2), y)
    assert (victims.extents(x_adv.swapaxes(1, 2)).argmax(axis=1) != y).all()
    attack = TSI(victim)
    AdversarialTrainer(victim, [attack]).fit(x.swapaxes(1, 2), np.eye(3)[y], nb_epochs=1)
    assert attack.posterior.attempts > 0
