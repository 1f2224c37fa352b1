import os
import subprocess
import sys

import numpy as np
import pytest

from isorobust.data import built_in_shapes, catalog, load_dataset
from isorobust.estimators import Estimator
from isorobust.models import PRETRAINED, PointNet, load_pretrained
from isorobust.models.pretrained import load_half_precision, save_half_precision


@pytest.fixture(scope="module")
def pointnet():
    return load_pretrained("pointnet")


def test_the_pretrained_model_knows_its_data_and_the_built_in_shapes(pointnet):
    assert (pointnet.class_names, pointnet.up_axis) == (catalog.MODELNET40, "z")
    shapes = built_in_shapes(40, seed=5)
    assert np.mean(Estimator(pointnet).predict(shapes.clouds) == shapes.labels) >= 0.8


@pytest.mark.slow
def test_pretrained_accuracy_on_modelnet40(pointnet, real_data):
    data = load_dataset(real_data / "modelnet40_test.npz")
    assert len(data) == 2468
    assert np.mean(Estimator(pointnet).predict(data.clouds) == data.labels) >= 0.87


def test_blind_to_point_order_and_to_the_rest_of_the_batch(pointnet, x):
    np.testing.assert_allclose(pointnet(x[3:4, ::-1]), pointnet(x)[3:4], atol=1e-4)


def test_t_nets_start_as_the_identity_and_the_feature_one_is_penalised(x):
    model = PointNet(3)
    model(x)
    assert [float(loss) for loss in model.losses] == [0]
    t_net = next(layer for layer in model.layers if getattr(layer, "units", 0) == 64 * 64)
    t_net.bias.assign(np.eye(64).ravel())
    model(x)
    assert float(model.losses[0]) == pytest.approx(1e-3 * 64 * 9)


@pytest.mark.slow
def test_reloads_and_trains_in_a_new_process_on_jax_without_tensorflow(pointnet, x, tmp_path):
    pointnet.save(tmp_path / "model.keras")
    others = {}
    for name in PRETRAINED[1:5]:
        model = load_pretrained(name)
        model.save(tmp_path / f"{name}.keras")
        others[name] = model(x[:2])
    np.savez(tmp_path / "expected.npz", x=x, logits=pointnet(x), **others)
    program = """
import sys
sys.modules["tensorflow"] = None
import keras, numpy as np, isorobust.models
from isorobust.training import Recipe, train
model, expected = keras.saving.load_model("model.keras"), np.load("expected.npz")
np.testing.assert_allclose(model(expected["x"]), expected["logits"], atol=1e-3)
assert model.class_names[0] == "airplane"
recipe = Recipe(epochs=6, turn_axis="z", learning_rate=1e-4)
history = train(model, expected["x"], np.arange(10) % 3, recipe, verbose=False)
assert history[-1]["loss"] < history[0]["loss"]
for name in "pointnet2", "dgcnn", "rscnn", "invariant":
    model = keras.saving.load_model(f"{name}.keras")
    np.testing.assert_allclose(model.predict(expected["x"][:2]), expected[name], atol=0.02)
"""
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)


def test_half_precision_round_trip(pointnet, x, tmp_path):
    save_half_precision(pointnet, "pointnet", tmp_path / "weights.npz")
    np.testing.assert_array_equal(load_half_precision(tmp_path / "weights.npz")(x), pointnet(x))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="Choose from: pointnet"):
        load_pretrained("resnet")
    with pytest.raises(ValueError, match="1 class names for 2 classes"):
        PointNet(2, ["chair"])
