import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from keras import layers
from scipy.spatial.transform import Rotation

from isorobust.geometry.gaussians import gaussian_sums
from isorobust.models import RotationInvariant, load_pretrained
from tests import victims

# Of the largest logit, as docs/defences.md states.
TOLERANCE = 1e-3


def rings(radii, heights, count=24):
    turns = np.linspace(0, 2 * np.pi, count, endpoint=False)
    pairs = zip(radii, heights, strict=True)
    return np.concatenate(
        [np.c_[r * np.cos(turns), r * np.sin(turns), 0 * turns + z] for r, z in pairs]
    )


def shapes():
    rng, steps = np.random.default_rng(0), np.linspace(-1, 1, 8)
    lattice = np.array(list(itertools.product(steps, repeat=3)))
    scattered = rng.normal(size=(150, 3))
    scattered /= np.linalg.norm(scattered, axis=1, keepdims=True)
    heights, latitudes = np.linspace(-1, 1, 402)[1:-1], np.linspace(-1.4, 1.4, 9)
    golden = np.arange(400) * np.pi * (3 - np.sqrt(5))
    spiral = np.sqrt(1 - heights**2) * np.exp(1j * golden)
    found = {
        "cube": lattice[np.abs(lattice).max(axis=1) == 1],
        "solid cube": lattice,
        "corners": np.array(list(itertools.product((-1, 1), repeat=3))),
        "cuboid": lattice * (1, 0.7, 0.4),
        "cylinder": rings([0.5] * 8, steps),
        "thin cylinder": rings([0.1] * 8, steps),
        "cone": rings(1.1 - steps, steps),
        "icosphere": trimesh.creation.icosphere(3).vertices,
        "globe": rings(np.cos(latitudes), np.sin(latitudes)),
        "spiral sphere": np.c_[spiral.real, spiral.imag, heights],
        "antipodal sphere": np.concatenate([scattered, -scattered]),
        "square": lattice[::8] * (1, 1, 0),
        "disc": rings(1.1 + steps, 0 * steps),
        "flat": rng.random((100, 3)) * (1, 0.6, 0),
        # It misses the origin, where a point that came last would be padding.
        "line": np.outer(steps**3 + steps**2 + 0.1, (1, 0, 0)),
        "point": np.zeros((4, 3)),
        "box": victims.boxes(1)[0],
    }
    return {
        name: cloud / max(np.linalg.norm(cloud, axis=1).max(), 1) for name, cloud in found.items()
    }


def backbone(classes=8):
    keras.utils.set_random_seed(0)
    hidden = [layers.Dense(32, "relu", bias_initializer="random_normal"), layers.Dense(64, "relu")]
    head = [layers.GlobalMaxPooling1D(), layers.Dense(classes)]
    return keras.Sequential([keras.Input((None, 3)), *hidden, *head])


def with_gradient(model):
    @tf.function(input_signature=[tf.TensorSpec((None, None, 3))], autograph=False)
    def both(clouds):
        with tf.GradientTape() as tape:
            tape.watch(clouds)
            logits = model(clouds)
            first = logits[:, 0]
        return logits, tape.gradient(first, clouds)

    return lambda clouds: [part.numpy() for part in both(np.float32(clouds))]


@pytest.fixture(scope="module", params=[False, True], ids=["rotations", "reflections"])
def wrapped(request):
    return request.param, with_gradient(RotationInvariant(backbone(), reflections=request.param))


@pytest.mark.parametrize("name", shapes())
def test_invariant_with_finite_gradients_also_where_axes_tie(wrapped, name):
    reflections, run = wrapped
    turns = np.concatenate([np.eye(3)[None], Rotation.random(11, rng=0).as_matrix()])
    turns[1::2] *= -1 if reflections else 1
    rng = np.random.default_rng(0)
    logits, gradient = run([rng.permutation(shapes()[name]) @ turn for turn in turns])
    assert np.ptp(logits, axis=0).max() <= TOLERANCE * np.abs(logits).max() + 1e-7
    assert np.isfinite(gradient).all()


@pytest.mark.slow
def test_the_shipped_model_is_invariant_too():
    run, turns = with_gradient(load_pretrained("invariant")), Rotation.random(3, rng=1).as_matrix()
    for name in "cube", "cylinder", "icosphere", "square", "box":
        logits, gradient = run(shapes()[name] @ turns)
        assert np.ptp(logits, axis=0).max() <= TOLERANCE * np.abs(logits).max(), name
        assert np.isfinite(gradient).all()


@given(seed=st.integers(0, 10_000))
def test_random_clouds_at_any_place(wrapped, seed):
    x = victims.boxes(1, seed=seed)[0]
    logits, _ = wrapped[1]([x, x @ Rotation.random(rng=seed).as_matrix() + 3])
    assert np.ptp(logits, axis=0).max() <= TOLERANCE * np.abs(logits).max()


def test_mirror_images_differ_unless_reflections_are_asked_for(wrapped):
    reflections, run = wrapped
    along = np.linspace(-6, 6, 100)
    helix = np.c_[np.cos(along), np.sin(along), along / 3]
    for cloud in helix, victims.boxes(1)[0]:
        assert (np.ptp(run([cloud, -cloud])[0], axis=0).max() < 1e-3) == reflections


def test_the_gradient_passes_through_the_frames(wrapped):
    x = victims.boxes(6, points=30)
    stretch = np.random.default_rng(0).normal(size=(3, 3))
    _, run = wrapped
    ahead, behind = (run(x + step * x @ stretch)[0][:, 0] for step in (2e-4, -2e-4))
    slope = (run(x)[1] * (x @ stretch)).sum(axis=(1, 2))
    # Over all clouds together, since a step can cross a kink of the backbone.
    assert np.linalg.norm(slope - (ahead - behind) / 4e-4) < 0.05 * np.linalg.norm(slope)


def test_no_jump_where_two_axes_swap(wrapped):
    x = victims.boxes(1, points=200)[0] ** 3
    x -= x.mean(axis=0)
    x = np.linalg.svd(x, full_matrices=False)[0] * 8
    path = x * np.c_[np.linspace(0.97, 1.03, 301), [0.5] * 301, [1] * 301][:, None]
    logits, _ = wrapped[1](path)
    assert np.abs(np.diff(logits, axis=0)).max() < 0.2 * np.ptp(logits, axis=0).max()


@pytest.mark.slow
def test_trains_with_fit_and_reloads(tmp_path):
    y = np.arange(64) % 2
    x = (
        np.random.default_rng(0).normal(size=(64, 32, 3))
        * np.array([(1, 0.2, 0.2), (1, 1, 0.2)])[y, None]
    )
    model = RotationInvariant(backbone(2), frames=6)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.02), loss, jit_compile=True)
    model.fit(x, y, epochs=15, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.frames == 6
    assert np.mean(np.argmax(loaded(x @ Rotation.random(rng=1).as_matrix()), axis=1) == y) > 0.95


def test_gaussian_sums_and_their_gradients_are_the_dense_ones():
    rng = np.random.default_rng(0)
    inputs = [
        tf.constant(rng.normal(size=s), tf.float32) for s in ((2, 7, 3), (2, 9, 3), (2, 9, 4))
    ]

    def dense(queries, points, values):
        return tf.exp(-tf.reduce_sum((queries[:, :, None] - points[:, None]) ** 2, 3) / 2) @ values

    results = []
    for function in gaussian_sums, dense:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            sums = function(*inputs)
            loss = tf.sin(sums)
        results.append([sums, *tape.gradient(loss, inputs)])
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_backbone_with_more_columns_is_refused():
    with pytest.raises(ValueError, match="xyz alone"):
        RotationInvariant(victims.small_pointnet(columns=6))


def test_a_padded_cloud_may_rotate_and_move_while_its_padding_stays(wrapped):
    points = victims.boxes(1)[0] @ Rotation.random(6, rng=2).as_matrix()
    points += np.random.default_rng(0).normal(size=(6, 1, 3))
    logits, gradient = wrapped[1](np.pad(points, [(0, 0), (0, 20), (0, 0)]))
    assert np.ptp(logits, axis=0).max() <= TOLERANCE * np.abs(logits).max()
    assert gradient[:, :48].any()
    assert not gradient[:, 48:].any()
