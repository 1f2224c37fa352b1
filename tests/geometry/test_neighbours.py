import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from isorobust.geometry import neighbours, ordering


def cloud(points, width=3, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (2, points, width)).astype("float32")


@pytest.mark.parametrize(("points", "width"), [(1, 3), (7, 3), (601, 3), (130, 16)])
def test_nearest_agrees_with_a_kd_tree(points, width):
    x, count = cloud(points, width), min(points, 5)
    expected = [KDTree(one).query(one, range(1, count + 1))[1] for one in x]
    np.testing.assert_array_equal(neighbours.nearest(x, x, count), expected)


@settings(max_examples=8)
@given(st.integers(1, 100), st.integers(1, 40), st.floats(0.05, 2))
def test_a_ball_holds_its_first_points_and_then_repeats(points, count, radius):
    x, centres = cloud(points), cloud(9, seed=1)
    found = np.asarray(neighbours.in_ball(centres, x, radius, count))
    for ball, distances in zip(found[1], cdist(centres[1], x[1]), strict=True):
        inside = np.flatnonzero(distances <= radius)[:count].tolist() or [0]
        assert ball.tolist() == inside + inside[-1:] * (count - len(inside))


def test_farthest_order_is_greedy_and_lists_every_point():
    x = cloud(60)
    order = np.asarray(ordering.farthest_order(x, 20))[1]
    assert sorted(order) == list(range(60))
    assert order[0] == np.linalg.norm(x[1] - x[1].mean(axis=0), axis=1).argmax()
    for count in range(1, 20):
        gaps = cdist(x[1], x[1, order[:count]], "sqeuclidean").min(axis=1)
        assert gaps[order[count]] * (1 + ordering.OUTWARD_BIAS) >= gaps.max()


def test_ties_on_a_lattice_survive_turning_and_listing():
    x = np.unique(np.round(4 * cloud(80)[0]), axis=0)[None] / 4
    order = np.asarray(ordering.farthest_order(x, 30))[0]
    turned = (x @ Rotation.random(rng=0).as_matrix()).astype("float32")
    np.testing.assert_array_equal(ordering.farthest_order(turned, 30)[0], order)
    listed = np.asarray(ordering.farthest_order(x[:, ::-1], 30))[0]
    np.testing.assert_array_equal(x[0, ::-1][listed], x[0, order])
