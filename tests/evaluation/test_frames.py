"""The audit speaks in the frame of the user's data, whatever the model's."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfds_builders
from isorobust import cli
from isorobust.data import Dataset, load_dataset, read_shape
from isorobust.evaluation import audit, compare
from tests import victims

pytestmark = pytest.mark.usefixtures("short_curve")

QUICK = {"attacks": (), "verbose": False}


def tall_or_flat(clouds):
    """For z-up clouds, and blind to yaw."""
    spread = tf.math.reduce_variance(clouds[..., :3], axis=1)
    return 20 * tf.stack([spread[:, 2], (spread[:, 0] + spread[:, 1]) / 2], axis=1)


def handedness(clouds):
    """Class 1 for a right-handed first three points. No rotation about the origin changes it."""
    return (np.linalg.det(clouds[:, :3, :3] - clouds[:, 3:4, :3]) > 0).astype(int)


@pytest.fixture
def y_up():
    x = victims.boxes(9)
    labels = np.asarray(tall_or_flat(x)).argmax(axis=1)
    return Dataset(x[..., [0, 2, 1]] * np.float32([1, 1, -1]), labels, up_axis="y")


def z_up(clouds):
    return np.stack([clouds[..., 0], -clouds[..., 2], clouds[..., 1]], axis=-1)


def test_the_range_is_about_the_datas_axes(y_up):
    yaw = audit(tall_or_flat, y_up, up_axis="z", max_angle=(0, np.pi, 0), **QUICK)
    roll = audit(tall_or_flat, y_up, up_axis="z", max_angle=(0, 0, np.pi), **QUICK)
    assert yaw.summary["worst_case_accuracy"]["count"] == 9
    assert roll.summary["clean_accuracy"]["count"] == 9
    assert roll.summary["worst_case_accuracy"]["count"] < 6


def test_matrices_clouds_and_exports_are_in_the_datas_frame(y_up, tmp_path):
    settings = {"attacks": ["PGD", "MinimalStretch"], "eps": 0.4, "max_angle": (0, 0, 1.5)}
    report = audit(tall_or_flat, y_up, up_axis="z", out=tmp_path, verbose=False, **settings)
    report.export(tmp_path / "files")
    saved = {name: np.load(tmp_path / f"adversarial/{name}.npz") for name in report.outcomes}
    for name, found in saved.items():
        fooled = np.asarray(tall_or_flat(z_up(found["points"]))).argmax(axis=1) != y_up.labels
        np.testing.assert_array_equal(found["success"], fooled)
        row = fooled.argmax()
        exported = read_shape(tmp_path / "files" / name / f"{row:05}.ply")
        np.testing.assert_array_equal(exported.vertices, found["points"][row])
    # These two follow gradients, which must come back through the change of axes.
    assert saved["PGD"]["success"].all()
    assert saved["MinimalStretch"]["success"].all()
    assert np.abs(saved["PGD"]["points"] - y_up.clouds).max() <= 0.4
    rolled, centre = saved["WorstCaseRotation"], y_up.clouds.mean(axis=1, keepdims=True)
    expected = (y_up.clouds - centre) @ rolled["matrix"].mT + centre
    np.testing.assert_allclose(rolled["points"], expected, atol=1e-6)
    np.testing.assert_allclose(rolled["points"][..., 2], y_up.clouds[..., 2], atol=1e-6)


@pytest.mark.parametrize(
    ("data_mirrored", "model_mirrored", "accuracy"),
    [(False, False, 1), (True, False, 0), (False, True, 0), (True, True, 1)],
)
def test_data_is_mirrored_only_where_one_side_is(data_mirrored, model_mirrored, accuracy):
    x = victims.boxes(12)
    data = Dataset(x, handedness(x), up_axis="y", mirrored=data_mirrored)
    report = audit(handedness, data, up_axis="z", mirrored=model_mirrored, **QUICK)
    assert report.summary["clean_accuracy"]["rate"] == accuracy


def test_transfer_carries_rotations_in_the_datas_frame(y_up):
    def y_model(clouds):
        return tall_or_flat(tf.gather(clouds, [0, 2, 1], axis=2))

    def z_model(clouds):
        return tall_or_flat(clouds)

    y_model.up_axis, z_model.up_axis = "y", "z"
    rates = compare(
        {"y": y_model, "z": z_model}, y_up, max_angle=(1.5, 0, 0), **QUICK
    ).transfer.rates
    assert rates["y"]["z"] == rates["z"]["y"] == rates["y"]["y"]
    assert rates["y"]["z"]["count"] > 0


@pytest.mark.slow
def test_the_command_asks_for_the_datas_axis(y_up, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", points=y_up.clouds, labels=handedness(y_up.clouds))
    command = "audit --model tests.evaluation.test_frames:handedness --data d.npz --model_up_axis z"
    assert cli.main(command.split()) == 2
    assert "--up_axis" in capsys.readouterr().err
    for flags, accuracy in ("", 1), ("--mirrored", 0), ("--model_mirrored", 0):
        assert cli.main(f"{command} --up_axis y {flags}".split()) == 0
        results = json.loads((tmp_path / "audit/results.json").read_text("utf-8"))
        assert results["clean_accuracy"]["rate"] == accuracy


def facing_up(clouds):
    """Reads only the normals, of z-up clouds."""
    return (clouds[..., 5].mean(axis=1) > 0).astype(int)


def with_normals(count):
    return np.concatenate([victims.boxes(count), np.tile([0, 0.8, 0.6], (count, 48, 1))], axis=2)


def test_normals_rotate_and_change_axes_unasked(tmp_path):
    data = Dataset(with_normals(3) * [1, 1, 1, 1, 1, -1], np.ones(3, int), up_axis="y")
    report = audit(facing_up, data, up_axis="z", max_angle=np.pi, **QUICK)
    assert [point["rate"] for point in report.summary["curve"]] == [1, 0]
    assert "rotated as normals" in str(report)
    report.export(tmp_path)
    exported = read_shape(tmp_path / "WorstCaseRotation" / "00000.ply").normals
    np.testing.assert_allclose(exported, report.adversarial("WorstCaseRotation", 0)[:, 3:])


def test_loose_files_keep_their_normals(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("scan.xyz", with_normals(1)[0])
    command = "audit --model tests.evaluation.test_frames:facing_up --data scan.xyz --normals"
    assert cli.main(command.split()) == 0
    assert (
        json.loads((tmp_path / "audit/results.json").read_text("utf-8"))["curve"][-1]["rate"] == 0
    )


def test_survey_coordinates_are_refused_until_they_are_centred(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x = victims.boxes(6)
    np.savez("d.npz", points=x + np.array([5e5, 4e6, 100]), labels=np.arange(6) % 3)
    command = "audit --model tests.victims:extents --data d.npz"
    assert cli.main(command.split()) == 2
    assert "Centre the clouds" in capsys.readouterr().err
    assert cli.main(f"{command} --normalize".split()) == 0
    results = json.loads((tmp_path / "audit/results.json").read_text("utf-8"))
    assert results["clean_accuracy"]["count"] == 6


@pytest.mark.parametrize(("flags", "mirrored"), [({}, True), ({"mirrored": False}, False)])
def test_a_y_up_model_gets_modelnets_meshes_as_the_y_up_releases_hold_them(flags, mirrored):
    data = load_dataset(Path(tfds_builders.__file__).parent / "modelnet10/dummy_data/ModelNet10")
    report = audit(lambda x: np.eye(10)[handedness(x)], data, up_axis="y", **QUICK | flags)
    seen = data.clouds[..., [0, 2, 1]] * [1, 1, 1 if mirrored else -1]
    predictions = report.outcomes["WorstCaseRotation"]["clean_prediction"]
    np.testing.assert_array_equal(predictions, handedness(seen))
    np.testing.assert_array_equal(data.matched(None, "y", **flags).clouds, seen)


def test_in_a_comparison_a_model_keeps_the_axis_that_it_knows():
    def knowing(clouds):
        return victims.extents(clouds)

    def foreign(clouds):
        return victims.extents(clouds[..., [0, 2, 1]])

    knowing.up_axis = "z"
    data = Dataset(victims.boxes(6), np.arange(6) % 3, up_axis="z")
    models, stated = {"knowing": knowing, "foreign": foreign}, {"up_axis": "y", "mirrored": True}
    reports = compare(models, data, max_angle=np.pi, **stated, **QUICK).reports
    assert [report.summary["clean_accuracy"]["rate"] for report in reports.values()] == [1, 1]
    assert reports["knowing"].summary["settings"]["axis_change"] is None
