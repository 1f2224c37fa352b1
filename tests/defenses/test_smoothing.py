import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from isorobust.defenses import RotationSmoothing
from isorobust.geometry.isometries import noisy_rotation
from tests import victims

FAST = {"batch_size": 5000, "verbose": False, "seed": 0}


def pole_leaning(angles):
    return np.einsum("bij,nj->bni", Rotation.from_rotvec(angles).as_matrix(), victims.pole()[0])


def towards_y(clouds):
    """By symmetry its smoothed boundary is the plane y = 0 too, so the true radius is known."""
    return (clouds[:, 0, 1] > 0).astype(int)


@pytest.mark.parametrize("axis", [None, "x"])
@pytest.mark.parametrize("sigma", [0.1, 0.4])
def test_sound_and_nearly_tight_where_the_true_radius_is_known(axis, sigma):
    truth = sigma * np.linspace(0.3, 1.8, 16)
    smoothing = RotationSmoothing(towards_y, sigma, axis=axis, samples=5000, **FAST)
    prediction, radius = smoothing.certify(pole_leaning(np.outer(truth, (-1, 0, 0))))
    assert (prediction == 1).all()
    assert (radius <= truth).all()
    assert (radius > 0.9 * truth - 0.12 * sigma).all()


def test_the_bound_is_exact_for_the_worst_classifier():
    """A half-space of the noise attains it: its share falls to a half exactly at the radius."""
    sigma, noise = 0.8, np.random.default_rng(0).standard_normal((400_000, 4))
    smoothing = RotationSmoothing(towards_y, sigma, alpha=0.5)
    radius = smoothing.radius(int(0.9 * 10**7), 10**7)
    centre, moved = np.eye(4)[0], np.array([np.cos(radius / 2), np.sin(radius / 2), 0, 0])
    normal = (moved - centre) / np.linalg.norm(moved - centre)
    edge = np.quantile((centre + noise * sigma / 2) @ normal, 0.9)
    assert np.mean((moved + noise * sigma / 2) @ normal < edge) == pytest.approx(0.5, abs=0.005)
    quaternions = centre + noise[:5] * sigma / 2
    expected = Rotation.from_quat(quaternions, scalar_first=True).as_matrix()
    np.testing.assert_allclose(noisy_rotation(noise[:5], sigma), expected, atol=1e-12)


@pytest.mark.parametrize("axis", [None, "z"])
def test_predictions_hold_within_their_radii(axis, x):
    smoothing = RotationSmoothing(victims.extents, 0.3, axis=axis, samples=600, **FAST)
    prediction, radius = smoothing.certify(x)
    assert np.median(radius) > 0.2
    rng = np.random.default_rng(0)
    for _ in range(3):
        axes = rng.normal(size=(len(x), 3)) * ((0, 0, 1) if axis else 1)
        axes *= 0.99 * (radius / np.linalg.norm(axes, axis=1))[:, None]
        centroids = x.mean(axis=1, keepdims=True)
        turned = (x - centroids) @ Rotation.from_rotvec(axes).as_matrix().mT + centroids
        again = smoothing.predict(turned)
        assert ((again == prediction) | (again == -1)).all()
        assert np.mean(again == prediction) > 0.7


def test_abstains_on_the_boundary_whatever_the_order():
    smoothing = RotationSmoothing(towards_y, **FAST)
    x = pole_leaning([(0, 0, 0), (0.3, 0, 0)])
    assert smoothing.predict(x).tolist() == [-1, 0]
    prediction, radius = smoothing.certify(x, n=300)
    assert (prediction[0], radius[0]) == (-1, 0)
    assert smoothing.certify(x[::-1], n=300)[1][0] == radius[1] > 0


@pytest.mark.parametrize("wrong", [{"sigma": 0}, {"axis": "w"}, {"alpha": 1}, {"samples": 0}])
def test_mistakes_are_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        RotationSmoothing(towards_y, **wrong)


def test_the_noise_is_fresh_unless_a_seed_is_given():
    def noise(**options):
        seen = []
        smoothing = RotationSmoothing(
            lambda clouds: seen.append(clouds) or towards_y(clouds), samples=8, **options
        )
        smoothing.predict(victims.pole())
        first = np.array(seen[-1])
        smoothing.predict(victims.pole())
        return first, np.array(seen[-1])

    assert len({votes.tobytes() for votes in [*noise(), *noise()]}) == 4
    assert len({votes.tobytes() for votes in [*noise(seed=0), *noise(seed=0)]}) == 1


@pytest.mark.parametrize(
    ("length", "normals", "rotate"), [(1, None, True), (0.5, None, False), (1, False, False)]
)
def test_unit_normals_rotate_by_default(length, normals, rotate):
    """The model reads the normals alone, so it is robust only if they are held still."""
    points = pole_leaning([(-0.1, 0, 0)])
    x = np.concatenate([points, length * points], axis=2)
    smoothing = RotationSmoothing(lambda x: towards_y(x[..., 3:]), normals=normals, **FAST)
    (prediction,), (radius,) = smoothing.certify(x)
    assert prediction == 1
    assert (radius <= 0.1) == rotate


def test_padding_is_not_rotated():
    def has_two_points_about_its_centre(clouds):
        is_centred = np.isclose(clouds.sum(axis=1), 6, atol=1e-4).all(axis=1)
        return (is_centred & ~clouds[:, 2:].any(axis=(1, 2))).astype(int)

    x = np.pad(victims.pole() + 3, [(0, 0), (0, 5), (0, 0)])
    prediction, radius = RotationSmoothing(has_two_points_about_its_centre, **FAST).certify(x)
    assert prediction == 1
    assert radius > 0.49  # Every vote.


def test_survey_coordinates_that_float32_would_blur_are_refused():
    with pytest.raises(ValueError, match="Centre the clouds"):
        RotationSmoothing(towards_y).certify(victims.pole().astype(float) + 4e6)
