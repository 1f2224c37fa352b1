"""Spectra against closed forms, a dense solver and finite differences."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation

from benchmarks.spectral import authors_shape
from isorobust.data import built_in_animals, read_shape
from isorobust.geometry import meshes
from isorobust.spectral import eigenbasis, eigenvalues, spectra, stiffness_and_mass

ANIMALS = built_in_animals(3, resolution=1)
HORSE, FACES = ANIMALS.vertices[0].astype(float), ANIMALS.faces
SPHERE_VALUES = np.repeat([2, 6, 12, 20], [3, 5, 7, 9])


def dense_spectrum(vertices, faces, k):
    """From the gradients of the hat functions, with no cotangent."""
    stiffness, mass = np.zeros((len(vertices),) * 2), np.zeros(len(vertices))
    for face in faces:
        sides = vertices[face[1:]] - vertices[face[0]]
        area = np.sqrt(np.linalg.det(sides @ sides.T)) / 2
        slopes = np.linalg.pinv(sides) @ [[-1, 1, 0], [-1, 0, 1]]
        stiffness[np.ix_(face, face)] += area * slopes.T @ slopes
        mass[face] += area / 3
    values = linalg.eigvalsh(stiffness, np.diag(mass))
    return values[values > 1e-8][:k]


def test_the_sphere_with_every_multiplicity():
    np.testing.assert_allclose(eigenvalues(*meshes.sphere(4), k=24), SPHERE_VALUES, rtol=0.01)


def test_the_square_as_a_mesh_and_as_a_grid_of_points():
    grid = np.mgrid[0:1:41j, 0:1:41j].reshape(2, -1).T
    exact = np.pi**2 * np.array([1, 1, 2, 4, 4, 5, 5, 8, 9, 9])
    np.testing.assert_allclose(eigenvalues(grid, Delaunay(grid).simplices, 10), exact, rtol=0.01)
    np.testing.assert_allclose(eigenvalues(grid, k=10), exact, rtol=0.03)


def test_a_cloud_on_the_sphere_with_repeated_points():
    cloud = np.random.default_rng(0).normal(size=(2000, 3))
    cloud /= np.linalg.norm(cloud, axis=1, keepdims=True)
    found = eigenvalues(np.vstack([cloud, cloud[:300]]), k=24)
    np.testing.assert_allclose(found, SPHERE_VALUES, rtol=0.08)


@pytest.mark.parametrize("k", [1, 12, 139])
def test_agrees_with_a_dense_solver(k):
    np.testing.assert_allclose(eigenvalues(HORSE, FACES, k), dense_spectrum(HORSE, FACES, k), 1e-7)


@given(st.integers(-6, 6), st.integers(0, 99), st.booleans())
def test_units_and_position_do_not_matter(power, seed, as_cloud):
    turn, faces = Rotation.random(rng=seed), None if as_cloud else FACES
    moved = (turn.apply(HORSE) + 10 * seed) * 10.0**power
    found = eigenvalues(moved, faces, 6) * 100.0**power
    np.testing.assert_allclose(found, eigenvalues(HORSE, faces, 6), rtol=1e-6)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda v, f: (v[f].reshape(-1, 3), np.arange(f.size).reshape(-1, 3)),
        lambda v, f: (np.vstack([[[9e9, 0, 0]], v]), f + 1),
        lambda v, f: (v, np.vstack([f, f[:9, ::-1], [[0, 0, 5]]])),
        lambda v, f: (v.tolist(), f.astype(np.uint8)),
    ],
    ids=["soup", "unused vertex", "repeated faces", "lists and bytes"],
)
def test_untidy_meshes_give_the_tidy_spectrum(spoil):
    np.testing.assert_allclose(eigenvalues(*spoil(HORSE, FACES)), eigenvalues(HORSE, FACES), 1e-7)


def test_a_zero_area_face_changes_little():
    first, second, third = FACES[0]
    vertices, new = np.vstack([HORSE, (HORSE[first] + HORSE[second]) / 2]), len(HORSE)
    faces = np.vstack(
        [FACES[1:], [[first, new, third], [new, second, third], [first, second, new]]]
    )
    np.testing.assert_allclose(eigenvalues(vertices, faces, 8), eigenvalues(HORSE, FACES, 8), 0.01)


def test_a_fin_a_hole_and_several_parts():
    fin = np.vstack([HORSE, [[0, 1, 1]]]), np.vstack([FACES[1:], [[*FACES[9, :2], len(HORSE)]]])
    np.testing.assert_allclose(eigenvalues(*fin), dense_spectrum(*fin, 30), rtol=1e-7)
    herd = np.vstack([HORSE + 3 * n for n in range(9)])
    faces = np.vstack([FACES + len(HORSE) * n for n in range(9)])
    expected = np.repeat(eigenvalues(HORSE, FACES, 2), 9)
    np.testing.assert_allclose(eigenvalues(herd, faces, 18), expected, rtol=1e-7)


def test_the_basis_solves_the_matrices_and_is_orthonormal():
    basis, (stiffness, mass) = eigenbasis(HORSE, FACES, 9, True), stiffness_and_mass(HORSE, FACES)
    vectors = basis.vectors
    assert basis.values[0] == 0 == np.ptp(vectors[:, 0])
    products = vectors.T @ mass @ vectors
    np.testing.assert_allclose(products[1:, 1:], np.eye(8), atol=1e-9)
    # Lanczos starts from random vectors, and their constant part only fades with the residual.
    np.testing.assert_allclose(products[0], np.eye(9)[0], atol=1e-8)
    np.testing.assert_allclose(stiffness @ vectors, mass @ vectors * basis.values, atol=1e-4)


def test_a_batch_may_mix_meshes_and_clouds():
    ball = meshes.sphere(2)
    expected = [eigenvalues(HORSE, FACES), eigenvalues(ball[0]), eigenvalues(*ball)]
    found = eigenvalues([HORSE, ball[0], ball[0]], [FACES, None, ball[1]])
    np.testing.assert_array_equal(found, expected)
    assert eigenvalues(ANIMALS.vertices[:0], FACES).shape == (0, 30)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((HORSE, FACES + 1), "subtract 1"),
        ((HORSE, FACES + 0.5), "whole numbers"),
        ((HORSE, FACES[:, :2]), "triangles"),
        ((HORSE.T, FACES), r"\(N, 3\)"),
        ((HORSE * np.nan, FACES), "NaN"),
        ((HORSE * 0, FACES), "coincide"),
        ((HORSE * (1, 0, 0), FACES), "zero area"),
        ((np.arange(300).reshape(-1, 3),), "on a line"),
        ((HORSE[:9],), "pass its faces"),
        ((HORSE, FACES, 140), "only 139"),
        ((HORSE, FACES, 0), "at least 1"),
        (([HORSE, HORSE[:9]], FACES), "Shape 1"),
        (([HORSE] * 3, [FACES] * 2), "faces for 2"),
        ((np.broadcast_to(HORSE[0], (2_000_001, 3)),), "2,000,000"),
    ],
)
def test_defects_are_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        eigenvalues(*arguments)


def test_too_large_a_job_is_refused(monkeypatch):
    monkeypatch.setattr(spectra, "MAX_ENTRIES", 1000)
    with pytest.raises(ValueError, match="past the limit"):
        eigenvalues(HORSE, FACES)


@pytest.mark.parametrize(
    "faces", [FACES, tf.constant(FACES), None], ids=["array", "tensor", "cloud"]
)
def test_the_gradient_in_a_graph_matches_finite_differences(faces):
    rng = np.random.default_rng(0)
    shapes, weights = ANIMALS.vertices + rng.normal(0, 0.01, (3, 140, 3)), rng.normal(size=(3, 8))

    @tf.function(input_signature=[tf.TensorSpec((None, None, 3), tf.float64)])
    def gradient(shapes):
        return tf.gradients(eigenvalues(shapes, faces, 8) * weights, shapes)[0]

    step = 1e-7 * rng.normal(size=shapes.shape)
    change = eigenvalues(shapes + step, faces, 8) - eigenvalues(shapes - step, faces, 8)
    assert np.vdot(gradient(shapes), step) == pytest.approx(np.vdot(change, weights) / 2, rel=1e-3)


def test_a_repeated_eigenvalue_shares_the_gradient_of_its_sum():
    ball, faces = meshes.sphere(2)
    variable = tf.Variable(ball, dtype=tf.float32)
    with tf.GradientTape() as tape:
        first = eigenvalues(variable, faces, 3)[0]
    # Growing by s divides λ by s².
    assert np.vdot(tape.gradient(first, variable), ball) == pytest.approx(
        -2 * float(first), rel=1e-4
    )
    variable = tf.Variable(ball)
    with tf.GradientTape(persistent=True) as tape:
        first, _, third = tf.unstack(eigenvalues(variable, faces, 3))
    np.testing.assert_allclose(tape.gradient(first, variable), tape.gradient(third, variable))


@pytest.mark.parametrize("name", ["mickey", "bell", "oval", "round_cuber_1000"])
def test_the_authors_eigenvalues(real_data, name):
    vertices, faces, values = authors_shape(real_data, name)
    np.testing.assert_allclose(eigenvalues(vertices, faces), values[:30], rtol=2e-4)


def test_real_files_are_solved_or_too_small(real_data):
    paths = [*real_data.glob("modelnet_raw_sample/*/*/test/*"), *real_data.glob("formats/*")]
    shapes = [read_shape(path) for path in paths if path.suffix not in (".h5", ".json")]
    for shape in (shape for shape in shapes if 96 < len(shape.vertices) < 5000):
        found = eigenvalues(shape.vertices, shape.faces, 10)
        assert found[0] > 0
        np.testing.assert_allclose(
            eigenvalues(shape.vertices * 7, shape.faces, 10), found / 49, 1e-6
        )
