import json
import re

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from isorobust.data import Dataset, read_shape
from isorobust.defenses import RotationSmoothing
from isorobust.evaluation import audit, statistics
from tests import victims

NAMES = ["<script>alert(1)</script>", "$deep$", "tall"]
QUICK = {"max_angle": np.pi / 8, "max_samples": 3, "max_iter": 5, "batch_size": 1, "verbose": False}


@pytest.fixture(scope="module")
def data():
    x = victims.boxes(20)
    y = victims.extents(x).argmax(axis=1)
    y[0] = 1
    return Dataset(x, y, tuple(NAMES))


@pytest.fixture(scope="module")
def audited(estimator, data, tmp_path_factory):
    out = tmp_path_factory.mktemp("audit")
    return audit(estimator, data, out=out, **QUICK), out


def test_the_files_bear_out_the_figures(audited, model, data):
    report, out = audited
    results = json.loads((out / "results.json").read_text())
    assert results == report.summary
    assert (results["version"], results["clean_accuracy"]["count"]) == (2, 19)
    assert list(results["attacks"]) == ["WorstCaseRotation", "TSI", "CTRI", "MinimalStretch"]
    for name, figures in results["attacks"].items():
        saved = np.load(out / "adversarial" / f"{name}.npz")
        fooled = victims.classify(model, saved["points"]) != data.labels
        np.testing.assert_array_equal(saved["success"][1:], fooled[1:])
        np.testing.assert_array_equal(saved["points"][0], data.clouds[0])
        assert (figures["success"]["count"], figures["success"]["total"]) == (fooled[1:].sum(), 19)
    rates = [point["rate"] for point in results["curve"]]
    assert rates == sorted(rates, reverse=True)
    assert (rates[0], rates[-1]) == (0.95, 0)


def test_the_page_is_self_contained_and_keeps_text_as_text(audited):
    report, out = audited
    page = (out / "report.html").read_text(encoding="utf-8")
    finding, advice = report.summary["finding"], report.summary["advice"]
    assert f"<h1>{finding}</h1>\n<p><b>{advice}</b></p>" in page
    assert report.verdict.endswith("--defense adversarial.")
    assert report.verdict.startswith(
        "A turn of at most 22.5° about each axis lowers accuracy from 95.0%"
    )
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    sources = re.findall(r'(?:src|href)="(.{5})', page)
    assert set(sources) == {"data:"}
    assert len(sources) > 5


def test_export(audited, tmp_path):
    report, _ = audited
    report.export(tmp_path, "obj")
    row = report.outcomes["MinimalStretch"]["success"].argmax()
    shape = read_shape(tmp_path / "MinimalStretch" / f"{row:05}.obj")
    np.testing.assert_array_equal(shape.vertices, report.adversarial("MinimalStretch", row))


def test_the_curve_matches_a_closed_form():
    """A pole of length L stands while L·cos²(angle) > 1."""
    breaking = np.array([0.02, 0.07, 0.15, 0.15, 0.3, 0.6, 1.2])
    x = victims.pole(7) / np.cos(breaking)[:, None, None] ** 2
    summary = audit(victims.upright(1), x, np.zeros(7), attacks=(), verbose=False).summary
    assert len(summary["curve"]) == 8
    for point in summary["curve"]:
        assert point["count"] == (breaking > point["max_angle"]).sum()


def test_yaw_only_without_labels_gradients_or_equal_sizes(tmp_path):
    x = [cloud[: 40 + index % 2] for index, cloud in enumerate(victims.boxes(6))]
    report = audit(victims.extents, x, out=tmp_path, max_angle=(0, 0, np.pi), verbose=False)
    assert (
        report.summary["finding"]
        == "A turn of at most 180° about z changes the prediction for 4 of 6 clouds."
    )
    assert "CTRI and MinimalStretch did not run" in str(report)
    assert np.load(tmp_path / "adversarial" / "TSI.npz")["sizes"].tolist() == [40, 41] * 3


def test_the_costly_attacks_take_a_sample(estimator, data):
    report = audit(estimator, data, attacks=["ctri"], stretch_clouds=4, **QUICK)
    totals = [figures["success"]["total"] for figures in report.summary["attacks"].values()]
    assert totals == [19, 4]
    assert "take a random 4 of those" in report.html()


def test_a_robust_model_is_called_that(x):
    def spread(clouds):
        size = tf.reduce_sum(tf.math.reduce_variance(clouds, axis=1), axis=1)
        return tf.stack([size, -size], axis=1)

    report = audit(spread, x[:2], [0, 0], attacks=(), verbose=False)
    assert report.verdict.startswith("No turn of at most 11.25° about each axis was found")
    assert "No attack succeeded" in report.html()


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"attacks": ["FGSM"]}, "Unknown attack"),
        ({"max_angle": 0}, "above 0"),
        ({"stretch_clouds": -1}, "stretch_clouds"),
        ({"x": []}, "at least one cloud"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(estimator, x, tmp_path, wrong, cause):
    with pytest.raises(ValueError, match=cause):
        audit(estimator, **{"x": x, "out": tmp_path} | wrong)
    assert not list(tmp_path.iterdir())


def test_intervals_leave_the_stated_tail_on_each_side():
    found = statistics.rate(np.arange(50) < 7)
    assert stats.binom.sf(6, 50, found["low"]) == pytest.approx(0.025)
    assert stats.binom.cdf(7, 50, found["high"]) == pytest.approx(0.025)
    assert statistics.rate(np.zeros(0))["rate"] is None


def test_sigma_statistics():
    found = statistics.sigma_statistics(np.array([0, 0, 1.0, 3.0]))
    assert list(found.values()) == [3, 1, 1.5, 2, 1]


def test_certified_accuracy_and_the_advice_for_wide_turns(data, tmp_path):
    options = {"certify": 0.1, "certify_clouds": 0, "certify_samples": 200, "verbose": False}
    report = audit(victims.extents, data, max_angle=0.02, attacks=[], out=tmp_path, **options)
    assert report.verdict.endswith("--defense invariant.")
    prediction, radius = RotationSmoothing(victims.extents, 0.1, samples=200).certify(data.clouds)
    curve = report.summary["certified"]["curve"]
    for point in curve:
        assert point["count"] == np.sum((prediction == data.labels) & (radius >= point["radius"]))
    assert curve[0]["count"] == 19
    assert "Certified radius" in str(report)
    assert "Certified accuracy" in (tmp_path / "report.html").read_text("utf-8")
