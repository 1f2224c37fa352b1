"""Rows that are no points, columns that are normals, and the bounds of an ART classifier."""

import numpy as np
import pytest
import tensorflow as tf
import torch
import trimesh
from art.estimators.classification import PyTorchClassifier
from scipy.spatial.distance import pdist

from isorobust import attacks
from isorobust.evaluation import metrics
from tests import victims
from tests.attacks.settings import SETTINGS, maker

REAL = 40


def padded(clouds, size=64):
    return np.pad(clouds, ((0, 0), (0, size - clouds.shape[1]), (0, 0)))


def masked_spread(clouds):
    """A cloud's standard deviation along each axis, with its rows of zeros left out."""
    real = tf.cast(tf.reduce_any(clouds != 0, axis=2, keepdims=True), tf.float32)
    count = tf.reduce_sum(real, axis=1)
    centred = (clouds - tf.reduce_sum(clouds, axis=1, keepdims=True) / count[:, None]) * real
    return 20 * tf.sqrt(tf.reduce_sum(centred**2, axis=1) / count)


@pytest.mark.parametrize(
    ("attack", "settings"),
    [
        *((attack, {}) for attack in SETTINGS if attack not in (attacks.PGD, attacks.PointDrop)),
        (attacks.PointDrop, {"num_points": 25}),
        (attacks.PGD, {"eps": None, "norm": 2}),
        (attacks.PGD, {"eps": 0.3, "bandwidth": 5}),
        (attacks.CarliniWagner, {"distance": "chamfer"}),
        (attacks.CarliniWagner, {"distance": "local_euclidean"}),
    ],
)
@pytest.mark.slow
def test_padding_changes_nothing(attack, settings):
    """The model ignores padding, so an attack must give what it gives on the bare clouds."""
    x = victims.boxes(3, REAL) + np.float32([2, -1, 0.5])
    bare = maker(attack)(masked_spread, **settings).run(x)
    result = maker(attack)(masked_spread, **settings).run(padded(x))
    assert not result.x_adv[:, REAL:64].any()
    assert bare.success.any()
    np.testing.assert_array_equal(result.success, bare.success)
    if attack is not attacks.PointDrop:  # There, other points stand in for the dropped ones.
        real = np.delete(result.x_adv, np.s_[REAL:64], axis=1)
        np.testing.assert_allclose(real, bare.x_adv, atol=5e-3)
        chamfers = metrics.chamfer(result.x_adv, padded(x)), metrics.chamfer(real, x)
        np.testing.assert_allclose(*chamfers)


def test_a_random_start_spends_nothing_on_padding():
    x = padded(victims.boxes(3, REAL))
    attack = attacks.PGD(masked_spread, norm=2, eps=0.05, random_start=True, max_iter=1)
    result = attack.run(x)
    assert not result.x_adv[:, REAL:].any()
    np.testing.assert_allclose(result.distortion, metrics.l2(result.x_adv, x), rtol=1e-4)


def test_padding_between_points_stays_but_a_lone_point_at_the_origin_moves():
    x = victims.boxes(2) + 1
    x[0, [3, 9]], x[1, 3] = 0, 0
    x_adv = attacks.TSI(victims.extents).generate(x)
    assert not x_adv[0, [3, 9]].any()
    np.testing.assert_allclose(pdist(x_adv[1]), pdist(x[1]), atol=1e-5)


def test_a_meshs_vertices_at_the_origin_are_no_padding():
    box = trimesh.creation.box(bounds=[(0, 0, 0), (3, 2, 1)])
    soup, faces = box.triangles.reshape(1, -1, 3), np.arange(36).reshape(12, 3)
    result = attacks.WorstCaseRotation(victims.extents).run(padded(soup, 40), faces=faces)
    assert result.success.all()
    assert not result.x_adv[0, 36:].any()
    np.testing.assert_allclose(pdist(result.x_adv[0, :36]), pdist(soup[0]), atol=1e-9)


def test_one_attack_follows_the_columns_of_each_call():
    x, rng = victims.boxes(3), np.random.default_rng(0)
    colours = rng.random(x.shape)
    normals = x / np.linalg.norm(x, axis=2, keepdims=True)
    attack = attacks.WorstCaseRotation(victims.extents)
    result = attack.run(np.concatenate([x, normals], axis=2))
    np.testing.assert_allclose(result.x_adv[..., 3:], normals @ result.matrix.mT, atol=1e-6)
    x_adv = attack.generate(np.concatenate([x, colours], axis=2))
    np.testing.assert_array_equal(x_adv[..., 3:], colours)
    x_adv = attack.set_params(normals=False).generate(np.concatenate([x, normals], axis=2))
    np.testing.assert_array_equal(x_adv[..., 3:], normals)

    with pytest.raises(ValueError, match="Columns 6 to 8 look like normals"):
        attack.set_params(normals=None).run(np.concatenate([x, colours, normals], axis=2))
    with pytest.raises(ValueError, match="normals, or one-hot"):
        attack.run(np.concatenate([x, np.eye(3)[rng.integers(0, 3, (3, 48))]], axis=2))


def test_detail_that_float32_would_lose_is_refused():
    x = victims.boxes(3).astype(float)
    attack = attacks.TSI(lambda clouds: np.ptp(clouds, axis=1))
    with pytest.raises(ValueError, match="Centre the clouds"):
        attack.run(padded(x + 4e6))
    assert attack.run(x + 100).success.all()


def counts_copies(clouds):
    """Turns to class 1 for the copies that stand in for dropped points, but never for removal."""
    gaps = tf.reduce_sum((clouds[:, :, None] - clouds[:, None]) ** 2, axis=3)
    copies = tf.reduce_sum(tf.exp(-1e6 * gaps), axis=(1, 2)) - tf.cast(tf.shape(gaps)[1], "float32")
    return tf.stack([tf.math.reduce_std(clouds, axis=(1, 2)), copies], axis=1)


def test_a_dropped_point_is_really_gone_when_success_is_judged():
    x = victims.boxes(3)
    result = attacks.PointDrop(counts_copies, num_points=6).run(x)
    assert (victims.classify(counts_copies, result.x_adv) == 1).all()
    assert not result.success.any()


def test_a_model_of_one_size_is_judged_on_the_copies():
    fixed = tf.function(masked_spread, input_signature=[tf.TensorSpec((None, 48, 3))])
    assert attacks.PointDrop(fixed, num_points=38).run(victims.boxes(3)).success.all()


@pytest.fixture(scope="module")
def bounded():
    module, loss = victims.TorchExtents().eval(), torch.nn.CrossEntropyLoss()
    return PyTorchClassifier(module, loss, (3, 48), 3, clip_values=(-0.72, 0.72))


@pytest.mark.parametrize(
    ("attack", "settings"),
    [
        (attacks.PGD, {"eps": 0.5, "kappa": 0.3}),
        (attacks.PGD, {"eps": 2.0, "norm": 2, "kappa": 0.3}),
        (attacks.CarliniWagner, {"kappa": 0.3}),
        (attacks.SpectralAttack, {"kappa": 0.3}),
        (attacks.UniversalSpectralAttack, {"kappa": 0.3}),
        (attacks.PointAdd, {"kappa": 0.3}),
    ],
)
def test_points_stay_within_clip_values(bounded, attack, settings):
    x = 0.7 * victims.boxes(3)
    result = maker(attack)(bounded, **settings).run(x)
    assert np.abs(result.x_adv).max() == np.float32(0.72)
    assert result.success.all()
    if attack is not attacks.PointAdd:
        size = metrics.linf if settings.get("eps") == 0.5 else metrics.l2
        np.testing.assert_allclose(result.distortion, size(result.x_adv, x), rtol=1e-4)


def test_rotations_are_not_clipped_and_say_so(bounded):
    x = 0.7 * victims.boxes(3)
    with pytest.warns(UserWarning, match="beyond the classifier's clip_values"):
        x_adv = attacks.WorstCaseRotation(bounded).generate(x)
    np.testing.assert_allclose(pdist(x_adv[0]), pdist(x[0]), atol=1e-5)
