"""Our models under Keras' `mixed_float16` policy, against the same weights in float32."""

import contextlib

import keras
import numpy as np
import pytest

from isorobust.attacks import WorstCaseRotation
from isorobust.data import built_in_animals, built_in_shapes
from isorobust.models import PRETRAINED, RotationInvariant, SpectralAutoencoder, load_pretrained
from isorobust.models.layers import PointwiseBlock
from isorobust.training import Recipe, train
from tests import victims


@contextlib.contextmanager
def policy(name="mixed_float16"):
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy("float32")


def inputs_for(name):
    if name != "chebnet":
        return built_in_shapes(4, points=128).clouds
    animals = built_in_animals(4)
    return [1000 * animals.vertices, np.tile(animals.faces, (4, 1, 1))]


@pytest.mark.parametrize("name", PRETRAINED)
@pytest.mark.slow
def test_a_shipped_model_keeps_its_logits(name):
    expected = load_pretrained(name)(inputs_for(name)).numpy()
    with policy():
        model = load_pretrained(name)
        found = model(inputs_for(name)).numpy()
    assert found.dtype == np.float32
    assert np.abs(found - expected).max() > 0  # Half precision was really in use.
    # DGCNN finds its later neighbours among half-precision features, where near ties change.
    share = 0.03 if name == "dgcnn" else 0.005
    np.testing.assert_allclose(found, expected, atol=share * np.abs(expected).max())


@pytest.mark.slow
@pytest.mark.parametrize("name", PRETRAINED)
def test_a_shipped_model_takes_a_training_step(name):
    with policy():
        model = load_pretrained(name)
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        model.optimizer.initial_scale = 1.0  # Keras skips steps until its loss scale fits.
        before = model.trainable_weights[0].numpy()
        model.train_on_batch(inputs_for(name), np.arange(4))
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert (model.trainable_weights[0].numpy() != before).any()


def test_batch_statistics_do_not_overflow_on_many_points():
    features = np.random.default_rng(0).normal(1, 3, (70, 1024, 3)).astype("float32")
    with policy():
        block = PointwiseBlock(4, momentum=0)
        block(features, training=True)
    products = features @ block.kernel.numpy()
    np.testing.assert_allclose(block.moving_variance.numpy(), products.var(axis=(0, 1)), rtol=5e-3)


@pytest.mark.slow
def test_no_rotation_fools_the_invariant_wrapper(x):
    with policy():
        model = RotationInvariant(victims.small_pointnet())
    assert not WorstCaseRotation(model, max_samples=8, max_iter=2).run(x[:4]).success.any()


@pytest.mark.slow
def test_train_learns_and_resumes(tmp_path):
    x, y = victims.boxes(96), np.arange(96) % 3
    recipe = Recipe(epochs=12, batch_size=16, learning_rate=0.03, max_scale=1.05)
    with policy():
        models = [
            keras.Sequential(
                [keras.Input((None, 3)), PointwiseBlock(32, True), keras.layers.Dense(3)]
            )
            for _ in range(2)
        ]
        for model in models:
            train(model, x, y, recipe, checkpoints=tmp_path, verbose=False)
    assert np.mean(np.argmax(models[1](x), axis=1) == y) > 0.9


@pytest.mark.parametrize("clouds", [False, True])
def test_the_autoencoder_stays_in_float32(clouds):
    shapes, spectra = victims.boxes(4, points=8), np.arange(1.0, 13).reshape(4, 3)
    results = []
    for name in "float32", "mixed_float16":
        keras.utils.set_random_seed(0)
        with policy(name):
            model = SpectralAutoencoder(8, k=3, latent=2, clouds=clouds)
        model.adapt(shapes, spectra)
        loss = model.compute_loss(shapes, spectra, model(shapes), training=False)
        results.append([float(loss), *model.style_transfer(spectra[0], shapes[1]).ravel()])
    np.testing.assert_array_equal(*results)
