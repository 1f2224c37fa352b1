"""ART's own tools accept our attacks."""

import keras
import numpy as np
from art.defences.trainer import AdversarialTrainer
from art.estimators.classification import TensorFlowV2Classifier
from art.metrics import adversarial_accuracy

from isorobust.attacks import TSI, WorstCaseRotation
from tests import victims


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
