"""Mesh victims, and the universal attack."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from scipy.spatial.transform import Rotation

from isorobust.attacks import PGD, TSI, PointDrop, UniversalSpectralAttack
from isorobust.data import built_in_animals
from isorobust.defenses import AdversarialTrainer
from isorobust.estimators import Estimator
from isorobust.geometry import meshes
from isorobust.models import ChebNet, load_pretrained
from isorobust.models.chebnet import Chebyshev
from isorobust.spectral import eigenvalues

BALL, FACES = meshes.sphere(1)
X = np.float32([BALL, 1.05 * BALL])
LEAST = 0.98 * meshes.volume(BALL, FACES)


def tensorflow_volume(vertices, faces):
    a, b, c = tf.unstack(tf.gather(vertices, faces, axis=1, batch_dims=faces.shape.rank - 2), 3, 2)
    return (tf.reduce_sum(a * tf.linalg.cross(b, c), axis=(1, 2)) / 6 - LEAST)[:, None] * [1.0, 0.0]


def shared_only(vertices, faces):
    return tensorflow_volume(vertices, tf.ensure_shape(faces, (None, 3)))


def keras_volume():
    inputs = {
        "x": keras.Input((None, 3), name="x"),
        "faces": keras.Input((None, 3), dtype="int32", name="faces"),
    }
    layer = keras.layers.Lambda(lambda pair: tensorflow_volume(*pair), output_shape=(2,))
    return keras.Model(inputs, layer([inputs["x"], inputs["faces"]]))


class TorchVolume(torch.nn.Module):
    def forward(self, x, faces):
        corners = x[torch.arange(len(x))[:, None, None], faces]
        return (torch.linalg.det(corners).sum(1) / 6 - LEAST)[:, None] * torch.tensor([1.0, 0.0])


@pytest.mark.parametrize(
    "make", [lambda: tensorflow_volume, lambda: shared_only, keras_volume, TorchVolume]
)
def test_a_model_that_takes_faces_gets_each_meshs_own(make):
    attack = PGD(make(), eps=0.2, verbose=False)
    order = np.random.default_rng(0).permutation(len(BALL))
    mixed = [X[0], X[1][order], np.float32(meshes.sphere(2)[0])]
    for x, faces in (X, FACES), (mixed, [FACES, np.argsort(order)[FACES], meshes.sphere(2)[1]]):
        result = attack.run(x, [0] * len(x), faces)
        assert result.success.all()
        for shape, triangles in zip(result.x_adv, meshes.faces_of_each(faces, len(x)), strict=True):
            assert 0.9 * LEAST < meshes.volume(shape, triangles) < LEAST


def test_a_numpy_mesh_victim_and_an_isometry_attack():
    def first_normal(vertices, faces):
        return np.array([meshes.area_vectors(shape, faces)[0, 2] > 0 for shape in vertices])

    result = TSI(first_normal, max_samples=30).run(X, faces=FACES)
    assert (first_normal(result.x_adv, FACES) != first_normal(X, FACES)).all()


def test_missing_or_wrong_faces_are_named():
    for attack, faces, cause in [
        (PGD, None, "needs `faces`"),
        (PGD, FACES + 1, "Shape 0: .*subtract 1"),
        (PGD, [FACES] * 3, "faces for 3"),
        (PointDrop, FACES, "takes meshes"),
    ]:
        with pytest.raises(ValueError, match=cause):
            attack(tensorflow_volume).generate(X, faces=faces)


def test_chebyshev_polynomials_match_dense_matrices():
    walk = np.zeros((len(BALL),) * 2)
    walk[FACES, FACES[:, meshes.HEADS]] = 1
    walk /= walk.sum(axis=1, keepdims=True)
    values = np.random.default_rng(0).normal(size=(len(BALL), 2))
    square = walk @ walk
    expected = [
        values,
        walk @ values,
        2 * square @ values - values,
        (4 * square @ walk - 3 * walk) @ values,
    ]
    np.testing.assert_allclose(
        Chebyshev(4)([values[None], np.int32(FACES[None])])[0], np.hstack(expected), atol=1e-5
    )


def test_the_shipped_chebnet_knows_the_animals_in_any_pose_size_and_padding(tmp_path):
    load_pretrained("chebnet").save(tmp_path / "chebnet.keras")
    model, animals = keras.saving.load_model(tmp_path / "chebnet.keras"), built_in_animals(10)
    faces = np.tile(animals.faces, (10, 1, 1))
    logits = model([animals.vertices, faces]).numpy()
    np.testing.assert_array_equal(logits.argmax(axis=1), animals.labels)
    moved = np.pad(
        900 * animals.vertices @ Rotation.random(rng=0).as_matrix() + 50, [(0, 0), (0, 3), (0, 0)]
    )
    np.testing.assert_allclose(model([moved, faces]), logits, atol=1e-2)


def one_convolution():
    inputs = ChebNet.define_inputs()
    features = keras.layers.Dense(16, "relu")(Chebyshev(2)(inputs))
    model = keras.Model(inputs, keras.layers.Dense(5)(keras.layers.GlobalMaxPooling1D()(features)))
    model.compile(keras.optimizers.Adam(0.1), keras.losses.SparseCategoricalCrossentropy(True))
    return model


@pytest.mark.slow
@pytest.mark.parametrize("make", [one_convolution, lambda: ChebNet(5)], ids=["toy", "chebnet"])
def test_band_limited_training_on_meshes_finds_each_basis_once(make):
    keras.utils.set_random_seed(0)
    animals, model = built_in_animals(10, resolution=1), make()
    attack = PGD(model, bandwidth=8, eps=0.01, max_iter=2)
    history = AdversarialTrainer(model, attack, ratio=1).fit(
        animals.vertices, animals.labels, 10, 25, faces=animals.faces, verbose=False
    )
    assert history.history["loss"][-1] < history.history["loss"][0] / 2
    assert len(attack.bases) == 10
    with pytest.raises(ValueError, match="not for training"):
        AdversarialTrainer(model, UniversalSpectralAttack(model))


def test_one_change_of_spectrum_fools_unlike_meshes_and_carries_over(tmp_path):
    def is_long(vertices):
        spreads = tf.math.reduce_std(vertices, axis=1)
        return 20 * (1.5 - spreads[:, :1] / spreads[:, 1:2]) * [1.0, 0.0]

    balls = [meshes.sphere(2), meshes.subdivided(*meshes.sphere(1)), meshes.sphere(3)]
    x = [
        ball * (length, 1, 0.8) for (ball, _), length in zip(balls, (1.3, 1.35, 1.32), strict=True)
    ]
    faces, victim = [faces for _, faces in balls], Estimator(is_long)
    attack = UniversalSpectralAttack(victim, k=8, bandwidth=16, max_iter=12)
    with pytest.raises(RuntimeError, match="no ρ yet"):
        attack.apply(x, faces)
    result = attack.run(x[1:], None, faces[1:])
    assert attack.fooling_rate == 1
    before, after = eigenvalues(x[1:], faces[1:], 8), eigenvalues(result.x_adv, faces[1:], 8)
    misses = (after - np.sort(before * (1 + attack.noise))) / before
    np.testing.assert_allclose(result.spectral_error, np.sqrt(np.mean(misses**2, axis=1)))
    assert result.spectral_error.max() < 0.1 * np.abs(attack.noise).max()

    attack.save(tmp_path / "rho.npz")
    blind = UniversalSpectralAttack(lambda x: 1 / 0)
    blind.load(tmp_path / "rho.npz")
    unseen = blind.apply(x[:1], faces[:1])
    goal = np.sort(eigenvalues(x[0], faces[0], 8) * (1 + attack.noise))
    np.testing.assert_allclose(eigenvalues(unseen[0], faces[0], 8), goal, rtol=0.01)
    assert victim.predict([x[0], unseen[0]]).tolist() == [0, 1]
    heights = [bar.get_height() for bar in blind.plot().axes[0].patches]
    np.testing.assert_allclose(heights, attack.noise)
