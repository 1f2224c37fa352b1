"""One classifier in three frameworks: the class is the axis along which a cloud spreads most."""

import numpy as np
import tensorflow as tf
import torch

from isorobust.attacks import PGD, WorstCaseRotation
from tests import victims

X = victims.boxes(5)
Y = np.arange(5) % 3


def in_numpy(clouds):
    return 8 * clouds.var(axis=1)


def in_tensorflow(clouds):
    return 8 * tf.math.reduce_variance(clouds, axis=1)


class InTorch(torch.nn.Module):
    """`finish` gets the logits."""

    def __init__(self, finish=lambda logits: logits):
        super().__init__()
        self.head = torch.nn.Linear(3, 3, bias=False)
        self.head.weight.data = 8 * torch.eye(3)
        self.finish = finish

    def forward(self, clouds):
        return self.finish(self.head(clouds.var(dim=1, correction=0)))


def classes(clouds):
    return in_numpy(clouds).argmax(axis=1)


def pgd(model, **settings):
    return PGD(model, eps=0.4, max_iter=20, verbose=False, **settings)


def rotation(model, **settings):
    return WorstCaseRotation(model, verbose=False, **settings)


def assert_all_fooled(attack, truth=classes):
    """Every cloud is attacked and fooled, also by a judge that knows nothing of the library."""
    result = attack.run(X, truth(X))
    assert result.success.all()
    assert (truth(result.x_adv) != truth(X)).all()
    return result
