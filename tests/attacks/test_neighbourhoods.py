import keras
import numpy as np
import pytest
import tensorflow as tf

from isorobust import devices
from isorobust.attacks import MinimalStretch, WorstCaseRotation
from isorobust.estimators import Estimator
from tests import victims


class FarthestPoint(keras.Model):
    """A user's model: the class is the axis along which the outermost point lies."""

    def __init__(self, honest=True):
        super().__init__()
        self.honest = honest

    def neighbourhoods(self, clouds):
        radii = tf.norm(clouds - tf.reduce_mean(clouds, axis=1, keepdims=True), axis=2)
        return [tf.argmax(radii, axis=1, output_type=tf.int32)]

    def call_with_neighbourhoods(self, clouds, neighbourhoods):
        return tf.gather(clouds, neighbourhoods[0] * int(self.honest), batch_dims=1) ** 2

    def call(self, clouds):
        return tf.gather(clouds, self.neighbourhoods(clouds)[0], batch_dims=1) ** 2


@pytest.fixture
def calls(monkeypatch):
    """How many clouds each search for neighbours got, and which passes were given its result."""
    log = {"searched": [], "given": []}
    neighbourhoods, feedback = Estimator.neighbourhoods, Estimator.feedback

    def searching(self, clouds):
        log["searched"].append(len(clouds))
        return neighbourhoods(self, clouds)

    def passing(self, clouds, labels, targeted, gradient, found=(), *more):
        log["given"].append(bool(found))
        return feedback(self, clouds, labels, targeted, gradient, found, *more)

    monkeypatch.setattr(Estimator, "neighbourhoods", searching)
    monkeypatch.setattr(Estimator, "feedback", passing)
    return log


@pytest.mark.parametrize("accelerator", [False, True])
@pytest.mark.slow
def test_found_once_for_each_cloud_with_the_same_result(x, calls, accelerator, monkeypatch):
    model = FarthestPoint()
    expected = WorstCaseRotation(lambda c: model(c), max_angle=0.1).run(x)
    calls["searched"].clear(), calls["given"].clear()
    monkeypatch.setattr(devices, "on_accelerator", lambda: accelerator)
    found = WorstCaseRotation(model, max_angle=0.1, batch_size=4).run(x)
    assert sum(calls["searched"]) == len(x)
    assert all(calls["given"][1:])  # The first only asks whether there are gradients.
    assert 0 < found.success.sum() < len(x)
    np.testing.assert_allclose(found.matrix, expected.matrix, atol=1e-6)


def test_a_stretch_searches_afresh(x, calls):
    result = MinimalStretch(FarthestPoint(), max_angle=0.01).run(x[:3])
    assert result.sigma.any()
    assert not calls["given"][-1]


def test_a_shortcut_that_disagrees_with_the_model_is_not_used(x):
    victim = Estimator(FarthestPoint(honest=False))
    victim.prepare(x)
    assert victim.neighbourhoods(victims.boxes(2)) == []
