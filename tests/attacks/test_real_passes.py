"""Attacks at their default settings of compilation, also on the networks that we ship."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from isorobust.attacks import PGD, WorstCaseRotation
from isorobust.data import built_in_shapes
from isorobust.estimators import Estimator
from isorobust.models import load_pretrained
from tests import victims

pytestmark = pytest.mark.compiled


class Meter(keras.Layer):
    """Counts the clouds that pass it, as they run: first outside XLA, and then within."""

    def __init__(self):
        super().__init__()
        self.counts = tf.Variable(0), tf.Variable(0)

    def call(self, clouds):
        is_compiled = tf.__internal__.get_enclosing_xla_context() is not None
        self.counts[is_compiled].assign_add(tf.shape(clouds)[0])
        return clouds

    def compute_output_shape(self, input_shape):
        return input_shape


@pytest.mark.parametrize("kind", [WorstCaseRotation, PGD])
def test_on_a_cpu_every_pass_of_a_search_is_compiled(kind, x):
    meter = Meter()
    attack = kind(keras.Sequential([keras.Input((None, 3)), meter, victims.small_pointnet()]))
    attack.run(x[:1])  # Detection happens once, and is not compiled.
    before = meter.counts[1].numpy()
    result = attack.run(x[:1])
    # The clean prediction and the last check come from the unmodified model.
    assert meter.counts[1].numpy() - before == result.queries[0] - 2 > 0


def predictions(model, x):
    return np.argmax(model(x), axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pointnet", "pointnet2", "dgcnn", "rscnn"])
def test_a_rotation_fools_each_shipped_victim(name, monkeypatch):
    model, x = load_pretrained(name), built_in_shapes(1, points=256).clouds
    victim, shortcuts = Estimator(model), []
    victim.prepare(x)
    assert victim.has_gradients
    feedback = victim.feedback

    def watched(clouds, labels, targeted, gradient, given=(), *others):
        shortcuts.append(bool(given))
        return feedback(clouds, labels, targeted, gradient, given, *others)

    monkeypatch.setattr(victim, "feedback", watched)
    # With a single probe, the rotation has to be found by climbing the gradient.
    result = WorstCaseRotation(victim, max_angle=1.5, max_samples=1).run(x)
    assert result.success.all()
    assert (predictions(model, result.x_adv) != predictions(model, x)).all()
    centroid = x.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(
        result.x_adv, (x - centroid) @ result.matrix.mT + centroid, atol=1e-5
    )
    assert set(shortcuts) == {name != "pointnet"}


@pytest.mark.slow
def test_pgd_fools_the_invariant_model_where_no_rotation_does():
    model, x = load_pretrained("invariant"), built_in_shapes(1, points=256).clouds
    victim = Estimator(model)
    assert not WorstCaseRotation(victim, max_samples=16, max_iter=3).run(x).success.any()
    result = PGD(victim).run(x)
    assert (predictions(model, result.x_adv) != predictions(model, x)).all()
