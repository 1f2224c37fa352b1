import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.transform import Rotation

from isorobust.geometry.angles import euler_angles, even_cover, in_range
from isorobust.geometry.axes import AXES, axis_change, change_axes
from isorobust.geometry.isometries import reflection_matrix, rotation_matrix
from isorobust.geometry.linear import sigma, sigma_gradient
from isorobust.geometry.sampling import resample, sample_surface, to_unit_sphere

triples = st.tuples(*[st.floats(-np.pi, np.pi)] * 3).map(np.array)
generators = st.integers(0, 2**16).map(np.random.default_rng)


@given(triples)
def test_a_rotation_is_the_product_of_turns_about_x_y_and_z(angles):
    rx, ry, rz = Rotation.from_rotvec(np.diag(angles)).as_matrix()
    np.testing.assert_allclose(rotation_matrix(angles), rx @ ry @ rz, atol=1e-12)


@given(triples)
def test_a_reflection_flips_its_normal_and_nothing_else(angles):
    normal = Rotation.from_euler("ZY", angles[:2]).as_matrix()
    np.testing.assert_allclose(
        reflection_matrix(angles[:2]) @ normal, normal * (1, 1, -1), atol=1e-12
    )


@pytest.mark.parametrize("angle", [0, np.pi / 2, np.pi])
def test_rotations_have_finite_gradients_at_singular_angles(angle):
    angles = tf.Variable([angle] * 3, dtype="float32")
    with tf.GradientTape() as tape:
        matrix = rotation_matrix(tf.convert_to_tensor(angles))
    assert np.isfinite(tape.jacobian(matrix, angles, experimental_use_pfor=True)).all()


@given(generators)
def test_sigma_and_its_gradient(rng):
    def exact(matrix):
        return np.linalg.norm(matrix.T @ matrix - np.eye(3), 2)

    matrix, nudge = np.eye(3) + 0.3 * rng.normal(size=(3, 3)), 1e-7 * rng.normal(size=(3, 3))
    assert float(sigma(matrix)) == pytest.approx(exact(matrix))
    slope = (sigma_gradient(tf.constant(matrix[None])).numpy() * nudge).sum()
    assert slope == pytest.approx((exact(matrix + nudge) - exact(matrix - nudge)) / 2, rel=1e-4)


def test_sigma_has_no_gradient_at_an_isometry():
    assert not sigma_gradient(tf.constant(Rotation.random(5, rng=0).as_matrix())).numpy().any()


@given(generators)
def test_euler_angles_see_through_a_stretch(rng):
    limits = np.array([0.3, np.pi, 0.3])
    angles, stretch = rng.uniform(-limits, limits, (8, 3)), rng.normal(0, 0.05, (3, 3))
    matrices = Rotation.from_euler("XYZ", angles).as_matrix() @ (np.eye(3) + stretch + stretch.T)
    np.testing.assert_allclose(euler_angles(matrices, limits), angles, atol=1e-7)


@pytest.mark.parametrize("limits", [(np.pi,) * 3, (0.8,) * 3, (0, 0, np.pi), (0.1, 2, 0)])
def test_a_cover_leaves_no_gap(limits):
    limits = np.array(limits)
    cover = even_cover(limits, 0.6, (8, 1000), seed=0)
    assert in_range(cover, limits).all()
    assert len(cover) < 1000
    tried = Rotation.from_euler("XYZ", [*cover, (0, 0, 0)])
    others = Rotation.from_euler("XYZ", np.random.default_rng(1).uniform(-limits, limits, (200, 3)))
    assert max((tried * other.inv()).magnitude().min() for other in others) < 0.7


def test_a_small_box_is_covered_by_its_corners():
    cover = even_cover(np.full(3, 0.1), 0.35, (8, 100), seed=0)
    assert len(np.unique(np.sign(cover), axis=0)) == len(cover) == 8
    np.testing.assert_allclose(np.abs(cover), 0.1, atol=0.005)


def test_surface_samples_are_uniform_by_area():
    # A unit square as three triangles of unequal areas, and one of none.
    vertices = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0.1, 0, 0)])
    faces = np.array([(0, 0, 1), (0, 4, 3), (4, 2, 3), (4, 1, 2)])
    points = sample_surface(vertices, faces, 8000, np.random.default_rng(0))
    counts, *_ = np.histogram2d(*points[:, :2].T, bins=5, range=[(0, 1)] * 2)
    assert counts.sum() == 8000
    assert stats.chisquare(counts.ravel()).pvalue > 0.01
    with pytest.raises(ValueError, match="no area"):
        sample_surface(vertices, faces[:1], 1, np.random.default_rng(0))


@given(st.integers(1, 30), st.integers(1, 90))
def test_resampling_repeats_no_point_before_it_has_used_all(size, count):
    cloud = np.arange(size)[:, None] * np.ones(3, int)
    uses = np.bincount(resample(cloud, count, np.random.default_rng(0))[:, 0], minlength=size)
    assert uses.sum() == count
    assert np.ptp(uses) <= 1


def test_the_unit_sphere_keeps_the_detail_of_survey_coordinates():
    cloud = np.random.default_rng(0).normal(size=(50, 3))
    np.testing.assert_allclose(to_unit_sphere(0.01 * cloud + 5e6), to_unit_sphere(cloud), atol=1e-6)
    assert np.linalg.norm(to_unit_sphere(cloud), axis=1).max() == pytest.approx(1)
    assert not to_unit_sphere(np.ones((4, 3))).any()


@pytest.mark.parametrize("source", AXES)
@pytest.mark.parametrize("target", AXES)
@pytest.mark.parametrize("mirrored", [(False, False), (True, False), (False, True), (True, True)])
def test_a_change_of_axes_keeps_up_up_and_mirrors_only_mirror_images(source, target, mirrored):
    matrix = axis_change(source, target, *mirrored)
    assert matrix[AXES.index(target), AXES.index(source)] == 1
    assert np.linalg.det(matrix) == (1 if mirrored[0] == mirrored[1] else -1)
    row = np.arange(1.0, 8)
    assert change_axes(row, matrix).tolist() == [*matrix @ row[:3], *row[3:]]
    assert change_axes(row, matrix, normals=True)[3:].tolist() == [*matrix @ row[3:6], 7]
