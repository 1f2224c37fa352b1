"""The surface attacks against victims whose least perturbation is known."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

from isorobust.attacks import PGD, CarliniWagner, PointAdd, PointDrop, SpectralAttack
from isorobust.attacks.losses import LOSSES
from isorobust.data import built_in_animals
from isorobust.estimators import Estimator
from isorobust.estimators.feedback import scores_of
from isorobust.evaluation import metrics
from isorobust.spectral import Bases, bases, eigenbasis, stiffness_and_mass
from tests import victims

ANIMALS = built_in_animals(2, resolution=1)
X, FACES = ANIMALS.vertices, ANIMALS.faces
SLOPE = np.random.default_rng(0).normal(size=X.shape[1:]).astype("float32")
BIAS = 1 - np.sum(X * SLOPE, axis=(1, 2)).min()
MARGINS = np.sum(X * SLOPE, axis=(1, 2)) + BIAS


@pytest.fixture(scope="module")
def linear():
    """Class 0 while SLOPE·x + BIAS is above 0."""
    return Estimator(lambda x: (tf.reduce_sum(x * SLOPE, axis=(1, 2)) + BIAS)[:, None] * [1.0, 0.0])


def outside_the_band(moved, k):
    vectors = eigenbasis(X[0], FACES, k, constant=True).vectors
    return np.abs(moved - vectors @ np.linalg.lstsq(vectors, moved)[0]).max()


@pytest.mark.parametrize("options", [{}, {"loss": "f1"}, {"loss": "f3"}, {"kappa": 2}], ids=str)
def test_finds_the_distance_to_a_plane(linear, options):
    result = CarliniWagner(linear, max_iter=30, **options).run(X)
    exact = (MARGINS + options.get("kappa", 0)) / np.linalg.norm(SLOPE)
    np.testing.assert_allclose(result.distortion, exact, rtol=0.02)
    np.testing.assert_allclose(metrics.l2(result.x_adv, X), result.distortion, rtol=1e-4)


def test_the_published_search_finds_it_too(linear):
    result = CarliniWagner(
        linear, binary_search_steps=7, initial_const=0.001, learning_rate=2e-4
    ).run(X[:1])
    assert result.queries[0] == 7 * 50 + 2
    assert result.success[0]
    assert result.distortion[0] == pytest.approx(MARGINS[0] / np.linalg.norm(SLOPE), rel=0.25)


def test_on_a_mesh_vertices_weigh_by_area_and_a_soup_does_not_tear(linear):
    areas = stiffness_and_mass(X[0], FACES)[1].diagonal()
    exact = MARGINS[0] / np.linalg.norm(SLOPE / np.sqrt(areas / areas.mean())[:, None])
    assert CarliniWagner(linear).run(X[:1], faces=FACES).distortion == pytest.approx(exact, 0.02)
    soup, faces = X[:1, FACES].reshape(1, -1, 3), np.arange(FACES.size).reshape(-1, 3)
    for attack in CarliniWagner, PGD:
        moved = attack(victims.small_pointnet(), max_iter=3).generate(soup, faces=faces)
        assert (moved != soup).any()
        assert len(np.unique(moved[0], axis=0)) == X.shape[1]


def test_the_losses_are_the_published_ones():
    logits, target = np.float32([[2, -1, 0.5], [0, 3, 1]]), 1
    chances, soft = softmax(logits, axis=1), lambda lead: np.log1p(np.exp(lead)) - np.log(2)
    in_logits, in_chances = (v[:, [0, 2]].max(axis=1) - v[:, target] for v in (logits, chances))
    own = chances[:, target]
    expected = [-np.log(own), in_chances.clip(0), soft(in_chances), (0.5 - own).clip(0)]
    expected += [-np.log(2 * own), in_logits.clip(-0.5), soft(in_logits)]
    goal = tf.constant([target] * 2), tf.constant([True] * 2), tf.zeros(2, logits.dtype)
    scores = scores_of(tf.constant(logits), *goal)
    found = [loss.function(scores[loss.score], 0.5) for loss in LOSSES.values()]
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_each_distance_wins_by_its_own_measure(linear):
    def local(moved, clean):
        rows = np.argsort(np.linalg.norm(clean[:, None] - clean, axis=2), axis=1)[:, 1:31]
        before, after = (np.linalg.norm(x[rows] - x[:, None], axis=2) for x in (clean, moved))
        return np.linalg.norm(after - before)

    cloud = X[:1] + np.random.default_rng(0).normal(0, 1e-4, X[:1].shape)
    plain = CarliniWagner(linear, kappa=20).generate(cloud)[0]
    root_chamfer = lambda *pair: np.sqrt(metrics.chamfer(*pair))  # noqa: E731
    measures = {"chamfer": root_chamfer, "hausdorff": metrics.hausdorff, "local_euclidean": local}
    for distance, measure in measures.items():
        result = CarliniWagner(linear, kappa=20, distance=distance).run(cloud)
        assert result.distortion[0] == pytest.approx(measure(result.x_adv[0], cloud[0]), rel=1e-3)
        assert result.distortion[0] < measure(plain, cloud[0])


def test_smoothness_and_the_band_lower_the_curvature_distortion(linear):
    attacks = [CarliniWagner(linear, smoothness=weight) for weight in (0, 20)]
    free, smooth = (attack.generate(X, faces=FACES) - X for attack in attacks)
    across_edges = [np.linalg.norm(v[:, FACES[:, 0]] - v[:, FACES[:, 1]]) for v in (free, smooth)]
    assert across_edges[1] < 0.8 * across_edges[0]
    plain, gentle = (
        SpectralAttack(linear, distance=d).generate(X, faces=FACES) for d in ("l2", "curvature")
    )
    plain, gentle = (metrics.curvature_distortion(each, X, FACES) for each in (plain, gentle))
    assert (gentle < 0.8 * plain).all()


def test_the_band_holds_and_its_optimum_is_found(linear):
    result = SpectralAttack(linear, bandwidth=12, distance="l2").run(X[:1], faces=FACES)
    basis = eigenbasis(X[0], FACES, 12, constant=True)
    exact = MARGINS[0] / np.linalg.norm(basis.vectors.T @ SLOPE) / np.sqrt(basis.mass.mean())
    assert result.distortion[0] == pytest.approx(exact, rel=0.02)
    assert outside_the_band(result.x_adv[0] - X[0], 12) < 1e-6


def test_bases_are_found_once_and_can_be_shared_or_capped(linear, monkeypatch):
    calls = []
    monkeypatch.setattr(bases, "eigenbasis", lambda *a, **k: calls.append(0) or eigenbasis(*a, **k))
    first, second = SpectralAttack(linear, max_iter=1), PGD(linear, bandwidth=40, max_iter=1)
    second.bases = first.bases
    for attack in first, first, second:
        attack.generate(X, faces=FACES)
    assert len(calls) == len(first.bases) == 2
    capped = Bases(max_bytes=140 * 40 * 4)
    assert len(capped.vectors(X, None, 40)) == 2 > len(capped) == 1


@pytest.mark.parametrize("bandwidth", [None, 12])
@pytest.mark.parametrize(("norm", "size"), [(np.inf, metrics.linf), (2, metrics.l2)])
def test_pgd_spends_its_whole_budget_and_no_more(linear, norm, size, bandwidth):
    attack = PGD(linear, norm=norm, eps=2e-3, bandwidth=bandwidth, random_start=not bandwidth)
    result = attack.run(X[:1], faces=FACES)
    assert not result.success[0]
    assert 1.99e-3 < size(result.x_adv[0], X[0]) <= 2e-3
    moved = result.x_adv[0] - X[0]
    if bandwidth:
        assert outside_the_band(moved, 12) < 1e-6
    else:
        best = 2e-3 * np.linalg.norm(SLOPE.ravel(), 2 if norm == 2 else 1)
        assert -np.vdot(moved, SLOPE) == pytest.approx(best, rel=0.02)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
@pytest.mark.parametrize(
    ("norm", "size", "radii"),
    [(np.inf, metrics.linf, 0.05), (2, metrics.l2, 0.08 * np.sqrt(SLOPE.size))],
)
def test_pgd_s_default_budget_is_the_documented_share_of_the_radius(norm, size, radii, unit):
    x = unit * X[:1]
    budget = radii * np.linalg.norm(x[0] - x[0].mean(axis=0), axis=1).max()
    reach = budget * np.linalg.norm(SLOPE.ravel(), 2 if norm == 2 else 1)
    margin = tf.Variable(0.0)

    def plane(clouds):
        heights = tf.reduce_sum((clouds - x) * SLOPE, axis=(1, 2)) / np.float32(reach)
        return (heights + margin)[:, None] * [1.0, 0.0]

    attack = PGD(plane, norm=norm)
    margin.assign(0.98)
    assert attack.run(x).success[0]
    margin.assign(1.02)
    result = attack.run(x)
    assert not result.success[0]
    assert size(result.x_adv[0], x[0]) == pytest.approx(budget, rel=1e-4)


def test_pgd_stops_at_its_first_success_by_steps_of_the_given_length(linear):
    result = PGD(linear, eps=1, eps_step=1e-3).run(X[:1])
    steps = np.ceil(MARGINS[0] / np.abs(SLOPE).sum() / 1e-3)
    assert result.distortion[0] == pytest.approx(steps * 1e-3)


def test_dropping_removes_just_the_points_that_decide(estimator):
    cloud = victims.boxes(1) * np.float32([0.3, 1, 1])
    cloud[0, :3, 0] = 5, 6, 7
    result = PointDrop(estimator, num_points=9, max_iter=9).run(cloud)
    assert result.success[0]
    assert result.distortion[0] == 3
    assert set(map(tuple, result.x_adv[0])) == set(map(tuple, cloud[0, 3:]))
    with pytest.raises(ValueError, match="Cannot drop 48 of 48"):
        PointDrop(estimator, num_points=48).generate(cloud)


def test_adding_keeps_the_cloud_and_reaches_just_far_enough(estimator, x, y):
    y[0] = 1
    result = PointAdd(estimator, num_points=8, distance="hausdorff").run(x, y)
    np.testing.assert_array_equal(result.x_adv[:, :48], x)
    np.testing.assert_array_equal(result.x_adv[0, 48:], x[0, :8])
    np.testing.assert_allclose(result.distortion, metrics.hausdorff(result.x_adv, x), atol=1e-6)
    assert (result.distortion < 1.05 * np.diff(np.sort(victims.extents(x)))[:, 1]).all()
    fixed = keras.Sequential([keras.Input((48, 3)), keras.layers.Flatten(), keras.layers.Dense(2)])
    with pytest.raises(ValueError, match="takes 72 points"):
        PointAdd(fixed).generate(x)


def test_softness_shares_the_gradient_among_rivals_and_leaves_the_margin():
    logits = tf.constant([[5.0, 1.0, 2.0, -1e30]] * 2)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        margin = scores_of(logits, tf.zeros(2, tf.int32), [False] * 2, tf.constant([0, 0.5]))[
            "margin"
        ]
    np.testing.assert_allclose(margin, 3.00105, rtol=1e-6)
    share = 1 / (1 + np.exp(2))
    expected = [[1, 0, -1, 0], [1, -share, share - 1, 0]]
    np.testing.assert_allclose(tape.gradient(margin, logits), expected, atol=1e-6)
