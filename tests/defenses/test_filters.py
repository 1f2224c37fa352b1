import keras
import numpy as np
import pytest
import tensorflow as tf
from art.estimators.classification import TensorFlowV2Classifier
from scipy.spatial.distance import cdist

from isorobust.attacks import TSI, MinimalStretch
from isorobust.defenses import SOR, SRS
from isorobust.estimators import Estimator
from tests import victims


@pytest.mark.parametrize("run", [SOR(), tf.function(SOR())], ids=["eager", "graph"])
def test_sor_keeps_the_points_that_brute_force_would(run, x):
    for cloud, filtered in zip(x, run(x).numpy(), strict=True):
        spacing = np.sort(cdist(cloud, cloud, "sqeuclidean"))[:, 1:3].mean(axis=1)
        stays = spacing <= spacing.mean() + 1.1 * spacing.std()
        assert not stays.all()
        np.testing.assert_array_equal(np.unique(filtered, axis=0), np.unique(cloud[stays], axis=0))
    assert SOR().mask(np.zeros((1, 5, 3))).numpy().all()


def test_srs_drops_evenly_and_anew():
    x = np.tile(np.arange(10, dtype="float32")[:, None], (2000, 1, 3))
    layer = SRS(4)
    kept = layer(x).numpy()[..., 0].astype(int)
    assert {len(set(row)) for row in kept} == {6}
    np.testing.assert_allclose(np.bincount(kept.ravel()) / 2000, 0.6, atol=0.04)
    assert (layer(x).numpy()[..., 0] != kept).any()
    with pytest.raises(ValueError, match="cannot drop 500 of 10"):
        SRS()(x)


@pytest.mark.parametrize("make", [SOR, lambda: SRS(8)])
def test_art_takes_them_and_their_gradients(make, model, x, y):
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    classifier = TensorFlowV2Classifier(model, 3, (48, 3), loss, preprocessing_defences=make())
    filtered, labels = make()(x, y)
    assert labels is y
    np.testing.assert_allclose(classifier.predict(x), victims.extents(filtered), atol=1e-6)
    gradient = make()
    gradient(x, y=None)
    pulled = gradient.estimate_gradient(x, np.ones_like(filtered))
    np.testing.assert_allclose((pulled * x).sum(axis=1), filtered.sum(axis=1), atol=1e-4)
    assert classifier.loss_gradient(x, np.eye(3)[y]).shape == x.shape


def test_a_model_that_holds_them_saves_and_is_attacked_through_them(model, x, tmp_path):
    keras.Sequential([keras.Input((None, 3)), SRS(0), SOR(3), model]).save(tmp_path / "m.keras")
    defended = keras.saving.load_model(tmp_path / "m.keras")
    result = MinimalStretch(defended, max_angle=0.05).run(x[:4])
    assert result.saw_defense is True
    assert (victims.classify(defended, result.x_adv) != result.label).all()


@pytest.mark.parametrize("victim", [victims.extents, victims.TorchExtents()])
def test_results_say_whether_the_attacker_saw_the_defence(victim, x):
    defense = SOR(alpha=0)
    bare = TSI(victim, max_angle=0.6).run(x)
    unseen = defense.judge(bare, victim, x)
    seen = TSI(Estimator(victim, preprocess=defense), max_angle=0.6).run(x)
    assert (bare.saw_defense, unseen.saw_defense, seen.saw_defense) == (None, False, True)
    for result in unseen, seen:
        fooled = victims.extents(defense(result.x_adv).numpy()).argmax(axis=1) != result.label
        np.testing.assert_array_equal(result.success, fooled & result.attacked)


def padded(x, rows=30):
    return np.pad(x, [(0, 0), (0, rows), (0, 0)])


@pytest.mark.parametrize("offset", [0, 5])
@pytest.mark.parametrize(
    "run", [SOR(), tf.function(SOR(), jit_compile=True)], ids=["eager", "compiled"]
)
def test_sor_leaves_padding_alone_and_filters_as_without_it(run, offset, x):
    x += offset
    np.testing.assert_array_equal(run(padded(x)), padded(SOR()(x).numpy()))
    np.testing.assert_array_equal(SOR().mask(padded(x))[:, :48], SOR().mask(x))


@pytest.mark.parametrize("run", [SRS(40), tf.function(SRS(40), jit_compile=True)])
def test_srs_drops_points_and_no_padding(run, x):
    batch = padded(x)
    batch[0, 20:] = 0
    filtered = run(batch).numpy()
    is_point = filtered.any(axis=2)
    assert is_point.tolist() == [[True] * count + [False] * (38 - count) for count in [1] + [8] * 9]
    for cloud, kept in zip(x[1:], filtered[1:, :8], strict=True):
        assert len({tuple(point) for point in kept} & {tuple(point) for point in cloud}) == 8
