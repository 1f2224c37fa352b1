import numpy as np
import pytest
import tensorflow as tf

from benchmarks.spectral import authors_shape, distance, overlap
from isorobust.geometry import meshes
from isorobust.spectral import eigenbasis, eigenvalues, isospectralize
from isorobust.spectral.regularisers import Planar, Spatial
from isorobust.spectral.spectra import laplacian_of

BALL, DISC = meshes.sphere(2), meshes.disc(6)
EGG = BALL[0] * (1, 1.1, 1.35)
EGG_VALUES = eigenvalues(EGG, BALL[1], 8)


def error(vertices, faces, target):
    return np.abs(eigenvalues(vertices, faces, len(target)) / target - 1).max()


@pytest.mark.parametrize(
    ("shape", "make"), [(BALL, lambda s: Spatial(s, 1, 1)), (DISC, lambda s: Planar(s, 1))]
)
def test_regularisers_match_finite_differences(shape, make):
    regulariser, rng = make(laplacian_of(*shape)), np.random.default_rng(0)
    points, step = (
        shape[0] + rng.normal(0, 0.01, shape[0].shape),
        rng.normal(0, 1e-7, shape[0].shape),
    )
    change = regulariser(points + step)[0] - regulariser(points - step)[0]
    assert np.vdot(regulariser(points)[1], step) == pytest.approx(change / 2, rel=1e-4)


@pytest.mark.parametrize("solver", ["lm", "cg"])
def test_a_ball_gets_the_spectrum_of_an_egg(solver):
    before = BALL[0].copy()
    result = isospectralize(*BALL, EGG_VALUES, solver=solver, restarts=1)
    assert result.converged
    assert result.error == pytest.approx(error(result.vertices, BALL[1], EGG_VALUES))
    assert result.history[0] > 0.1 > 0.005 > result.history[-1]
    np.testing.assert_array_equal(BALL[0], before)


@pytest.mark.parametrize("solver", ["lm", "cg"])
@pytest.mark.slow
def test_a_flat_mesh_stays_in_its_plane_and_never_flips(solver):
    flat, faces = DISC
    target = eigenvalues(flat * (40, 15, 0), faces, 8)
    upright = flat[:, [0, 2, 1]] + (0, 5, 0)
    result = isospectralize(upright, faces, target, solver=solver)
    assert error(result.vertices, faces, target) <= 0.005
    assert (result.vertices[:, 1] == 5).all()
    sides = [meshes.area_vectors(each, faces)[:, 1] for each in (upright, result.vertices)]
    assert (sides[0] * sides[1] > 0).all()
    assert (
        overlap((result.vertices[:, ::2] @ np.eye(2, 3), faces), (flat * (40, 15, 0), faces)) > 0.9
    )


def test_two_columns_units_and_seeds():
    flat, faces = DISC[0][:, :2], DISC[1]
    target = eigenvalues(flat * (1.5, 1), faces, 6)
    first = isospectralize(flat, faces, target, restarts=1).vertices
    second = isospectralize(flat * 1024, faces, target / 1024**2, restarts=1).vertices
    assert first.shape == flat.shape
    np.testing.assert_allclose(second / 1024, first, atol=1e-4)


def test_the_band_limit_holds():
    start = EGG * (1.08, 1, 0.95)
    result = isospectralize(start, BALL[1], EGG_VALUES, bandwidth=15, restarts=1)
    basis, moved = eigenbasis(start, BALL[1], 15), result.vertices - start
    assert result.converged
    np.testing.assert_allclose(
        basis.vectors @ (basis.vectors.T * basis.mass) @ moved, moved, atol=1e-4
    )


def test_a_soup_stays_closed_and_a_cloud_is_judged_by_its_new_triangles():
    soup, faces = BALL[0][BALL[1]].reshape(-1, 3), np.arange(BALL[1].size).reshape(-1, 3)
    found = isospectralize(soup, faces, EGG_VALUES, restarts=0).vertices
    assert len(np.unique(found, axis=0)) == len(BALL[0])
    result = isospectralize(BALL[0], None, EGG_VALUES, restarts=0)
    assert result.error == pytest.approx(error(result.vertices, None, EGG_VALUES))
    assert result.error < 0.005


def test_a_start_that_fits_is_left_alone_and_a_miss_is_flagged():
    np.testing.assert_allclose(isospectralize(EGG, BALL[1], EGG_VALUES).vertices, EGG, atol=1e-9)
    assert not isospectralize(*BALL, [1, 1, 1, 1, 50], restarts=0, max_iter=3).converged


def test_a_loss_of_ones_own():
    def loss(values, vertices):
        height = tf.reduce_mean(vertices[:, 2] ** 2)
        return (values[0] / 1.8 - 1) ** 2 + (height - 0.25) ** 2

    found = isospectralize(*BALL, [1.8], loss=loss, restarts=0, max_iter=120)
    assert found.eigenvalues[0] == pytest.approx(1.8, rel=0.01)
    assert np.mean(found.vertices[:, 2] ** 2) == pytest.approx(0.25, rel=0.05)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": [0, 2, 2]}, "zero mode"),
        ({"target": [[2, 2]]}, r"\(k,\)"),
        ({"target": [2, np.nan]}, "NaN"),
        ({"solver": "adam"}, "'lm', 'cg'"),
        ({"solver": "lm", "loss": print}, "needs solver='cg'"),
        ({"loss": lambda values, vertices: values}, "one finite"),
        ({"restarts": -1}, "restarts must"),
        ({"bandwidth": 0}, "bandwidth must"),
        ({"tolerance": "1%"}, "tolerance must"),
    ],
)
def test_bad_settings_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        isospectralize(*BALL, **{"target": EGG_VALUES} | options)


@pytest.mark.slow
def test_the_cube_grows_its_bump(real_data):
    cube, faces, _ = authors_shape(real_data, "round_cuber_1000")
    bump, _, values = authors_shape(real_data, "round_cuber_out_1000")
    result = isospectralize(cube, faces, values[:19], restarts=0)
    assert result.converged
    assert distance(result.vertices, bump) < 0.7 * distance(cube, bump)
