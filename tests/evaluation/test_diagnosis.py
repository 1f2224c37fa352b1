"""A model that is fed wrongly gets no verdict on its robustness, and one that works does."""

import re

import numpy as np
import pytest

from isorobust.data import Dataset, load_dataset
from isorobust.estimators import Estimator
from isorobust.evaluation import audit, curve
from isorobust.geometry.sampling import to_unit_sphere
from isorobust.models import load_pretrained
from tests import victims

pytestmark = pytest.mark.usefixtures("short_curve")

QUICK = {"max_angle": np.pi, "attacks": (), "verbose": False}
X = to_unit_sphere(victims.boxes(30))
Y = victims.extents(X).argmax(axis=1)


def in_unit_sphere(clouds):
    """Names the longest axis, but leans to class 0 as points leave the unit sphere."""
    outside = (np.linalg.norm(clouds, axis=2).max(axis=1) - 1.01).clip(0)
    return victims.extents(clouds) + 1.5 * outside[:, None] ** 2 * [1, 0, 0]


def by_radius(clouds):
    """Trained on raw units, in which the classes have radii near 10, 20 and 30."""
    radius = np.linalg.norm(clouds - clouds.mean(axis=1, keepdims=True), axis=2).max(axis=1)
    return -np.abs(radius[:, None] - [10, 20, 30])


def assert_fed_wrongly(report, fix):
    assert report.summary["fed_wrongly"]
    assert "mislead" in report.verdict
    assert not re.search("No turn|Try ", report.verdict)
    assert re.search(fix, report.summary["notes"][0])
    assert report.summary["notes"][0] in str(report)
    assert "Likely causes" in report.html()


def test_near_chance_hides_the_figures_and_names_the_axis():
    rows = Y > 0
    report = audit(victims.extents, X[rows][..., [0, 2, 1]], Y[rows], **QUICK)
    assert re.search("near chance.*upright axis.*scale.*label order", report.verdict)
    assert_fed_wrongly(report, "--up_axis y --model_up_axis z.*gets 100%")
    assert "Fooled" not in str(report)
    known = Dataset(X[rows][..., [0, 2, 1]], Y[rows], up_axis="z")
    assert_fed_wrongly(audit(victims.extents, known, **QUICK), "--up_axis z --model_up_axis y")


def test_near_chance_with_no_cure_says_what_was_tried():
    report = audit(lambda x: np.eye(40)[(1e4 * x[:, 0, 0] % 40).astype(int)], X, Y, **QUICK)
    assert_fed_wrongly(report, "No other upright axis, scale or label order")


def test_a_wrong_scale_is_named_well_above_chance():
    x = X * np.where(np.arange(30) < 21, 2, 1)[:, None, None]
    report = audit(in_unit_sphere, x, Y, **QUICK)
    assert 0.55 < report.summary["clean_accuracy"]["rate"] < 0.8
    assert_fed_wrongly(report, r"\(--normalize\), the model gets 100%")


def test_a_wrong_scale_and_a_wrong_axis_are_named_together():
    report = audit(in_unit_sphere, 1000 * X[..., [0, 2, 1]], Y, **QUICK)
    assert_fed_wrongly(report, "--normalize.* and .*--up_axis y.*gets 100%")


def test_one_capitalised_folder_is_named_even_with_one_cloud_a_class():
    names = ("Glass_box", "bed", "chair", "lamp", "sofa", "table", "vase")
    outputs = np.array([2, 0, 1, 3, 4, 5, 6])
    x = X[:7] + np.zeros((7, 1, 1))
    clouds = np.concatenate([x, np.broadcast_to(outputs[:, None, None], (7, 48, 1))], axis=2)
    report = audit(lambda x: x[:, 0, 3].astype(int), Dataset(clouds, np.arange(7), names), **QUICK)
    assert_fed_wrongly(report, "whatever their case.*--class_names.*gets 100% of 7")


def test_any_other_label_order_is_found():
    report = audit(victims.extents, X, (Y + 1) % 3, **QUICK)
    assert_fed_wrongly(report, "0 as 2, 1 as 0, 2 as 1.*gets 100%")


@pytest.fixture
def raw_folder(tmp_path):
    for row, cloud in enumerate(X[:9]):
        (tmp_path / "abc"[row % 3]).mkdir(exist_ok=True)
        np.savetxt(tmp_path / "abc"[row % 3] / f"{row}.xyz", 10 * (1 + row % 3) * cloud)
    return tmp_path


@pytest.mark.slow
def test_raw_units_are_named_with_and_without_labels(raw_folder):
    assert_fed_wrongly(audit(by_radius, load_dataset(raw_folder), **QUICK), "--nonormalize.*100%")
    unlabelled = load_dataset(raw_folder / "*" / "*.xyz")
    assert_fed_wrongly(audit(by_radius, unlabelled, **QUICK), "--nonormalize.*3 classes")
    cured = audit(by_radius, load_dataset(raw_folder, normalize=False), **QUICK)
    assert cured.verdict.startswith("No turn")


@pytest.mark.parametrize("rows", [slice(12), Y == 1], ids=["three classes", "one class"])
def test_unlabelled_clouds_far_from_the_origin(rows):
    report = audit(in_unit_sphere, X[rows] + np.float32([300, 200, 50]), **QUICK)
    assert "in one class, so it is being fed wrongly" in report.verdict
    assert_fed_wrongly(report, "centred")


def test_unlabelled_clouds_in_other_units():
    def saturating(clouds):
        """Names the longest of three axes, but out of range the shorter of the first two."""
        extents = victims.extents(clouds)
        return np.where(extents.max(axis=1) < 3, extents.argmax(1), extents[:, :2].argmin(1))

    assert_fed_wrongly(audit(saturating, 1000 * X, **QUICK), "--normalize.*3 classes")
    in_its_own_units = X * (10 + 10 * Y)[:, None, None]
    assert "But" not in audit(by_radius, in_its_own_units, **QUICK).verdict


def test_unlabelled_clouds_of_one_class_get_a_verdict_and_a_caution():
    report = audit(victims.extents, X[Y == 1], **QUICK)
    assert not report.summary["fed_wrongly"]
    assert re.match("A turn .* But the model puts all 10 clouds in one class", report.verdict)


def test_a_model_that_only_names_the_commonest_class_is_not_called_robust():
    report = audit(lambda x: np.zeros(len(x), int), X, np.arange(30) < 3, **QUICK)
    assert report.summary["clean_accuracy"]["rate"] == 0.9
    assert_fed_wrongly(report, "No other")


@pytest.mark.parametrize("seed", range(4))
def test_a_model_that_is_merely_weak_gets_its_verdict(seed):
    rng = np.random.default_rng(seed)
    labels = np.where(rng.random(30) < 0.3, rng.integers(0, 3, 30), Y)
    assert not audit(victims.extents, X, labels, **QUICK).summary["fed_wrongly"]


@pytest.mark.slow
def test_on_modelnet(real_data, monkeypatch):
    monkeypatch.setattr(curve, "LADDER", ())
    model, whole = Estimator(load_pretrained()), load_dataset(real_data / "modelnet40_test.npz")
    x, y = whole.clouds[::100], whole.labels[::100]
    settings = QUICK | {"max_angle": 0.01}
    assert not audit(model, x, y, **settings).summary["fed_wrongly"]
    assert_fed_wrongly(audit(model, 2 * x, y, **settings), "--normalize|half their size")
    assert_fed_wrongly(audit(model, x[:8] + 100, **settings), "centred")
