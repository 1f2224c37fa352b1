import keras
import numpy as np
import pytest
from keras import layers
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from isorobust.data import built_in_animals
from isorobust.data.animals import SPECIES, animal
from isorobust.geometry import meshes
from isorobust.models import SpectralAutoencoder, autoencoder
from isorobust.spectral import eigenvalues

K = 16
TRAIN, TEST = built_in_animals(250, resolution=1), built_in_animals(20, resolution=1, seed=1)
SIZE = TRAIN.vertices.shape[1]


def error(found, truth):
    return np.square(found - truth).sum(axis=-1).mean()


@pytest.fixture(scope="module")
def spectra():
    return [eigenvalues(part.vertices, part.faces, K) for part in (TRAIN, TEST)]


@pytest.fixture(
    scope="module",
    autouse=True,
    params=[(96, 96), pytest.param(autoencoder.MAP_WIDTHS, marks=pytest.mark.slow)],
    ids=["small maps", "real maps"],
)
def map_widths(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(autoencoder, "MAP_WIDTHS", request.param)
        yield


def fitted(spectra, epochs, **options):
    keras.utils.set_random_seed(0)
    model = SpectralAutoencoder(SIZE, K, **options)
    rate = keras.optimizers.schedules.CosineDecay(2e-3, 10 * epochs)
    model.compile(keras.optimizers.Adam(rate), steps_per_execution=10)
    model.fit(TRAIN.vertices, spectra[0], 25, epochs, verbose=0)
    return model


@pytest.fixture(scope="module")
def model(spectra):
    return fitted(spectra, 100)


def test_the_family_is_closed_and_its_poses_are_nearly_isometries():
    shapes, faces = animal(
        [SPECIES["horse"]] * 2 + [SPECIES["hippo"]], [(0,) * 4, (1,) * 4, (0,) * 4]
    )
    assert not len(meshes.border(faces))
    assert shapes.shape[1] - len(meshes.edges(faces)[0]) + len(faces) == 2
    assert meshes.volume(shapes[0], faces) > 0
    standing, striding, hippo = np.log(eigenvalues(shapes, faces))
    assert abs(striding - standing).mean() < abs(hippo - standing).mean() / 5


@pytest.mark.slow
def test_the_loss_is_the_published_one(model, spectra):
    x, spectrum = TEST.vertices, model._standardised(spectra[1])
    decoded, codes = model(x)
    maps = error(model.pi(spectrum), codes) + error(model.rho(codes), spectrum)
    expected = error(decoded, x) / model.spread.numpy() ** 2 + model.alpha / K * maps
    assert model.evaluate(x, spectra[1], verbose=0) == pytest.approx(expected, rel=1e-4)


def test_shape_from_spectrum_beats_the_nearest_training_shape(model, spectra):
    nearest = TRAIN.vertices[KDTree(spectra[0]).query(spectra[1])[1]]
    found = model.shape_from_spectrum(spectra[1])
    assert error(found, TEST.vertices) < 0.7 * error(nearest, TEST.vertices)
    np.testing.assert_allclose(model.shape_from_spectrum(spectra[1][3]), found[3], atol=1e-5)
    assert abs(model.spectrum_of(TEST.vertices) / spectra[1] - 1).mean() < 0.05


def test_style_transfer_is_nearer_the_truth_than_either_input(model):
    horse, giraffe, rest, stride = SPECIES["horse"], SPECIES["giraffe"], (0.1,) * 4, (0.9,) * 4
    (style, pose, truth), faces = animal([giraffe, horse, giraffe], [rest, stride, stride], 1)
    found = model.style_transfer(eigenvalues(style, faces, K), pose)
    assert error(found, truth) < min(error(style, truth), error(pose, truth)) / 2


def test_exploration(model, spectra):
    first, second = spectra[1][:2]
    expected = model.shape_from_spectrum([first, np.sqrt(first * second), second])
    np.testing.assert_allclose(model.interpolate(first, second, 3), expected, atol=1e-5)
    # Lower eigenvalues are those of a larger shape.
    assert model.rescale_band(first, slice(None), 0.8).std() > expected[0].std()


def test_matching_undoes_a_shuffle_and_a_turn(model, spectra):
    first, second, order = *TEST.vertices[[0, 5]], np.random.default_rng(0).permutation(SIZE)
    turned = Rotation.from_rotvec((1, 2, 0)).apply(second[order])
    found = order[model.match(first, spectra[1][0], turned, spectra[1][5])]
    assert np.median(np.linalg.norm(second[found] - second, axis=1)) < 0.05


@pytest.mark.slow
def test_clouds_of_any_order_and_size(spectra, tmp_path):
    model = fitted(spectra, 25, clouds=True)
    clouds = TEST.vertices[:, np.random.default_rng(0).permutation(SIZE)[:120]]
    misses = [
        abs(each / spectra[1] - 1).mean()
        for each in (model.spectrum_of(clouds), spectra[0].mean(0))
    ]
    assert misses[0] < misses[1] / 2
    model.save(tmp_path / "clouds.keras")
    loaded = keras.saving.load_model(tmp_path / "clouds.keras")
    np.testing.assert_array_equal(loaded.spectrum_of(clouds), model.spectrum_of(clouds))


def test_ones_own_networks_are_trained_and_saved(spectra, tmp_path):
    encoder = keras.Sequential([layers.Flatten(), layers.Dense(5)])
    decoder = keras.Sequential([layers.Dense(3 * SIZE), layers.Reshape((SIZE, 3))])
    model = fitted(spectra, 10, latent=5, encoder=encoder, decoder=decoder)
    assert error(model(TEST.vertices)[0], TEST.vertices) < model.spread.numpy() ** 2 / 2
    model.save(tmp_path / "own.keras")
    found = keras.saving.load_model(tmp_path / "own.keras").shape_from_spectrum(spectra[1])
    np.testing.assert_array_equal(found, model.shape_from_spectrum(spectra[1]))
    with pytest.raises(ValueError, match="encoder must give"):
        SpectralAutoencoder(SIZE, latent=6, encoder=encoder)


def test_mistakes_are_named(model, spectra):
    with pytest.raises(RuntimeError, match="untrained"):
        SpectralAutoencoder(SIZE, K).shape_from_spectrum(spectra[1])
    with pytest.raises(ValueError, match="16 eigenvalues"):
        model.shape_from_spectrum(np.ones(30))
    with pytest.raises(ValueError, match="zero mode"):
        model.shape_from_spectrum(np.arange(K))
    with pytest.raises(ValueError, match=r"\(B, 140, 3\)"):
        model.spectrum_of(TEST.vertices[:, :9])
