"""PointNet++, DGCNN and RS-CNN."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers, ops

from benchmarks.victims import TWINS, copy_weights
from isorobust.data import built_in_shapes, load_dataset
from isorobust.estimators import Estimator
from isorobust.geometry.batches import pick
from isorobust.models import ARCHITECTURES, PRETRAINED, load_pretrained
from isorobust.models.dgcnn import EdgeConvolution
from isorobust.models.pretrained import WEIGHTS

NAMES = "pointnet2", "dgcnn", "rscnn", "pointnet2_msg"


@pytest.fixture(
    scope="module", params=[*NAMES[:-1], pytest.param(NAMES[-1], marks=pytest.mark.slow)]
)
def network(request):
    """The name, the model, and one trace of its logits and a gradient for all sizes."""
    name = request.param
    keras.utils.set_random_seed(0)
    model = load_pretrained(name) if name in PRETRAINED else ARCHITECTURES[name]()

    def both(clouds):
        with tf.GradientTape() as tape:
            tape.watch(clouds)
            logits = model(clouds)
            chosen = logits[:, 3]
        return logits, tf.convert_to_tensor(tape.gradient(chosen, clouds))

    signature = [tf.TensorSpec((None, None, 3))]
    return name, model, tf.function(both, input_signature=signature, autograph=False)


@pytest.mark.slow
def test_values_and_gradients_are_the_textbook_network_s(network):
    name, model, both = network
    x = built_in_shapes(2, points=200).clouds
    clouds = torch.tensor(x, requires_grad=True)
    expected = copy_weights(model, TWINS[name]())(clouds.mT)
    expected[:, 3].sum().backward()
    for found, truth in zip(both(x), (expected.detach(), clouds.grad), strict=True):
        assert np.linalg.norm(found - truth.numpy()) < 2e-3 * np.linalg.norm(truth)


def test_blind_to_point_order_and_to_the_rest_of_the_batch(network):
    *_, both = network
    x = np.round(20 * built_in_shapes(3, points=150).clouds) / 20  # Full of ties and duplicates.
    np.testing.assert_allclose(both(x[1:2, ::-1])[0], both(x)[0][1:2], atol=1e-4)


def test_awkward_clouds_give_finite_values_and_gradients(network):
    *_, both = network
    sparse = 100 * built_in_shapes(1, points=40).clouds
    for x in (
        sparse,
        np.zeros_like(sparse),
        sparse[:, :5],
        sparse[:, :1],
        np.tile(sparse, (1, 3, 1)),
    ):
        assert all(np.isfinite(part).all() for part in both(x))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if name in PRETRAINED])
def test_pretrained_accuracy_on_a_sample_of_modelnet40(name, real_data):
    data = load_dataset(real_data / "modelnet40_test.npz")
    predictions = Estimator(load_pretrained(name)).predict(data.clouds[::25])
    assert np.mean(predictions == data.labels[::25]) >= 0.8


def test_the_four_victims_take_at_most_20_mb():
    names = "pointnet", "pointnet2", "dgcnn", "rscnn"
    assert sum(len((WEIGHTS / f"{name}.npz").read_bytes()) for name in names) <= 20e6


@pytest.mark.parametrize("training", [False, True])
def test_an_edge_convolution_is_the_stock_layers_on_every_edge(training):
    rng = np.random.default_rng(0)
    features = tf.constant(rng.normal(1, 1, (3, 12, 5)), tf.float32)
    graph = tf.constant(rng.integers(0, 12, (3, 12, 4)), tf.int32)
    fast = EdgeConvolution(6)
    plain = keras.Sequential(
        [
            keras.Input((12, 4, 10)),
            layers.Dense(6, use_bias=False),
            layers.BatchNormalization(momentum=0.9),
            layers.LeakyReLU(0.2),
        ]
    )
    fast(features, graph)
    weights = [rng.normal(size=weight.shape) for weight in fast.weights[:-1]] + [rng.random(6)]
    fast.set_weights(weights), plain.set_weights(weights)

    def on_edges(x, graph, training):
        others = pick(x, graph)
        own = ops.broadcast_to(x[:, :, None], others.shape)
        return ops.amax(plain(ops.concatenate([others - own, own], -1), training=training), axis=2)

    results = []
    for layer, call in (fast, fast), (plain, on_edges):
        with tf.GradientTape() as tape:
            tape.watch(features)
            values = call(features, graph, training=training)
            loss = tf.reduce_sum(tf.sin(values))
        gradients = tape.gradient(loss, [features, *layer.trainable_weights])
        results.append([values, *gradients, *layer.non_trainable_weights])
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=3e-4, rtol=1e-3)
