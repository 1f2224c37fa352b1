"""What an audit does with a folder that holds an earlier one."""

import json
import os
import shutil

import numpy as np
import pytest
import tensorflow as tf

from isorobust import cli, storage
from isorobust.attacks import TSI
from isorobust.defenses import SRS
from isorobust.estimators import Estimator
from isorobust.evaluation import Report, audit, compare
from tests import victims

pytestmark = pytest.mark.usefixtures("short_curve")

QUICK = {"max_angle": np.pi, "attacks": ["TSI"], "verbose": False}
X = victims.boxes(20)
Y = victims.extents(X).argmax(axis=1)


def results(folder):
    return json.loads((folder / "results.json").read_text("utf-8"))


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def interrupted(model, out, x=X, run=audit, **settings):
    """Runs up to the moment at which the results would be saved."""

    def stop(report, folder):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Report, "save", stop)
        with pytest.raises(KeyboardInterrupt):
            run(model, x, Y, out=out, **QUICK | settings)


def remembering(clouds):
    """On the clean clouds it is `extents`, and it knows each again under any rotation."""
    size = clouds.var(axis=1).sum(axis=1)
    return victims.extents(X)[np.abs(size[:, None] - X.var(axis=1).sum(axis=1)).argmin(axis=1)]


def test_a_finished_audit_is_run_again_and_kept(tmp_path):
    first = audit(victims.extents, X, Y, out=tmp_path, **QUICK)
    before = contents(tmp_path)
    second = audit(remembering, X, Y, out=tmp_path, **QUICK)
    assert first.summary["worst_case_accuracy"]["count"] < 15
    assert results(tmp_path)["worst_case_accuracy"]["count"] == 20
    assert contents(tmp_path / "earlier" / "1") == before
    assert str(second).endswith(str(tmp_path / "earlier" / "1"))

    audit(remembering, X[:5], Y[:5], out=tmp_path, **QUICK)
    assert results(tmp_path)["clean_accuracy"]["total"] == 5
    assert results(tmp_path / "earlier" / "2") == second.summary
    assert contents(tmp_path / "earlier" / "1") == before


def test_an_interrupted_audit_resumes_to_the_same_result_and_says_so(tmp_path, monkeypatch):
    quick = QUICK | {"batch_size": 1}
    whole = audit(victims.extents, X, Y, **quick).summary
    run, sizes = TSI.run, []

    def stopping(self, x, *args, **kwargs):
        sizes.append(len(x))
        if sizes == [8, 8]:
            raise KeyboardInterrupt
        return run(self, x, *args, **kwargs)

    monkeypatch.setattr(TSI, "run", stopping)
    with pytest.raises(KeyboardInterrupt):
        audit(victims.extents, X, Y, out=tmp_path, **quick)
    resumed = audit(victims.extents, X, Y, out=tmp_path, **quick).summary
    assert sizes == [8, 8, 8, 4]
    assert resumed.pop("notes")[0].startswith("Resumed an interrupted run")
    assert resumed | {"notes": []} == whole
    assert not (tmp_path / "earlier").exists()


def test_every_kind_of_part_is_confirmed_and_reused(estimator, tmp_path):
    settings = {"attacks": ["PGD", "PointDrop", "CTRI"], "eps": 0.2, "max_iter": 3}
    settings |= {"certify": 0.1, "certify_samples": 20, "stretch_clouds": 4, "certify_clouds": 2}
    interrupted(estimator, tmp_path, **settings)
    report = audit(estimator, X, Y, out=tmp_path, **QUICK | settings)
    assert "Resumed" in str(report)
    assert report.summary["surface"]["PGD"]["success"]["count"] > 0


def test_a_model_that_gains_a_defence_does_not_resume(tmp_path):
    interrupted(victims.extents, tmp_path)
    report = audit(remembering, X, Y, out=tmp_path, **QUICK)
    assert report.summary["worst_case_accuracy"]["count"] == 20
    assert "not used, since the model now gives other scores" in str(report)
    assert (tmp_path / "earlier" / "1" / "parts" / "TSI-0.npz").exists()


def test_a_defence_against_just_the_saved_successes_is_noticed(tmp_path):
    first = audit(victims.extents, X, Y, **QUICK)
    row = first.outcomes["WorstCaseRotation"]["success"].argmax()
    known = first.adversarial("WorstCaseRotation", row)

    def patched(clouds):
        is_known = (clouds == known).all(axis=(1, 2))
        return np.where(is_known[:, None], victims.extents(X[[row]]), victims.extents(clouds))

    interrupted(victims.extents, tmp_path)
    assert "now judges the clouds of" in str(audit(patched, X, Y, out=tmp_path, **QUICK))


def test_a_model_that_gains_a_straight_through_gradient_does_not_resume(tmp_path):
    def rounding(straight_through):
        def model(clouds):
            rounded = tf.stop_gradient(tf.round(32 * clouds) / 32)
            rounded += straight_through * (clouds - tf.stop_gradient(clouds))
            return tf.reduce_max(rounded, axis=1) - tf.reduce_min(rounded, axis=1)

        return model

    settings = {"attacks": ["PGD"], "eps": 0.3}
    interrupted(rounding(0.0), tmp_path, **settings)
    report = audit(rounding(1.0), X, Y, out=tmp_path, **QUICK | settings)
    assert "other gradients" in str(report)
    assert report.summary["surface"]["PGD"]["success"]["rate"] == 1


def test_a_random_model_never_resumes(model, tmp_path):
    interrupted(Estimator(model, preprocess=SRS(2)), tmp_path)
    report = audit(Estimator(model, preprocess=SRS(45)), X, Y, out=tmp_path, **QUICK)
    assert "a random model cannot confirm it" in str(report)


def test_a_damaged_part_costs_the_saved_work_but_not_the_audit(tmp_path):
    interrupted(victims.extents, tmp_path)
    (tmp_path / "parts" / "TSI-0.npz").write_bytes(b"")
    assert "TSI-0.npz" in str(audit(victims.extents, X, Y, out=tmp_path, **QUICK))


def test_other_interrupted_work_and_other_peoples_files_are_left_alone(tmp_path):
    interrupted(victims.extents, tmp_path / "a")
    before = contents(tmp_path / "a")
    for x, y, more, cause in [
        (X + 1e-3, Y, {}, "data"),
        (X, Y[::-1], {}, "labels"),
        (X, Y, {"seed": 1}, "seed"),
    ]:
        with pytest.raises(FileExistsError, match=f"different settings .*{cause}"):
            audit(victims.extents, x, y, out=tmp_path / "a", **QUICK | more)
    assert contents(tmp_path / "a") == before

    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(FileExistsError, match=r"already holds results\.json"):
        audit(victims.extents, X, Y, out=tmp_path, **QUICK)
    for text in "", "[]", '{"theme": "dark"}':
        (tmp_path / "settings.json").write_text(text)
        with pytest.raises(ValueError, match=r"settings\.json is damaged"):
            audit(victims.extents, X, Y, out=tmp_path, **QUICK)
    assert (tmp_path / "results.json").read_text() == "mine"


def test_two_audits_cannot_share_a_folder(tmp_path, monkeypatch):
    def second_audit(report, folder):
        audit(victims.extents, X, Y, out=tmp_path, **QUICK)

    monkeypatch.setattr(Report, "save", second_audit)
    with pytest.raises(FileExistsError, match="Another audit is running"):
        audit(victims.extents, X, Y, out=tmp_path, **QUICK)


@pytest.mark.parametrize("finished", [False, True])
def test_a_folder_of_version_1_is_kept_whole(tmp_path, finished):
    storage.claim_folder(tmp_path, "audit", 1, {"model": "0123"}, [])
    storage.save_arrays(tmp_path / "parts/clean-0.npz", "audit part", 1, {"prediction": 0 * Y})
    if finished:
        storage.write_text(tmp_path / "results.json", '{"format": "audit", "version": 1}')
    before = contents(tmp_path)
    assert (
        audit(victims.extents, X, Y, out=tmp_path, **QUICK).summary["clean_accuracy"]["rate"] == 1
    )
    assert contents(tmp_path / "earlier" / "1") == before


def test_a_killed_runs_scratch_files_go(tmp_path):
    interrupted(victims.extents, tmp_path)
    (tmp_path / "parts" / "TSI-0.npz").unlink()
    with storage.atomic(tmp_path / "parts" / "TSI-0.npz") as scratch:
        scratch.write_text("half")
        left = shutil.copytree(scratch.parent, tmp_path / "copy")
    (tmp_path / "parts" / "TSI-0.npz").unlink()
    left.rename(scratch.parent)
    audit(victims.extents, X, Y, out=tmp_path, **QUICK)
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.slow
def test_a_comparison_resumes_and_once_finished_is_kept(tmp_path, monkeypatch):
    models, save = {"a": victims.extents, "b": remembering}, Report.save

    def stop_at_the_second(report, folder):
        if folder.name == "2-b":
            raise KeyboardInterrupt
        save(report, folder)

    with monkeypatch.context() as patch:
        patch.setattr(Report, "save", stop_at_the_second)
        with pytest.raises(KeyboardInterrupt):
            compare(models, X, Y, out=tmp_path, **QUICK)
    (note,) = compare(models, X, Y, out=tmp_path, **QUICK).notes
    assert note.startswith("Resumed")
    before = contents(tmp_path)
    swapped = compare({"a": remembering, "b": victims.extents}, X, Y, out=tmp_path, **QUICK)
    assert swapped.reports["a"].summary["worst_case_accuracy"]["count"] == 20
    assert contents(tmp_path / "earlier" / "1") == before


def spread(clouds):
    return tf.math.reduce_std(clouds, axis=1)


def write_folder(folder, names):
    for row, label in enumerate(Y[:6]):
        (folder / names[label]).mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / names[label] / f"{row}.xyz", X[row])


def test_the_command_runs_twice_on_names_that_are_not_utf8(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = [os.fsdecode(name) for name in (b"b\xe4r", b"caf\xe9", b"t\xfcr")]
    write_folder(tmp_path / names[1], names)
    (tmp_path / names[1] / f"{names[0]}.doc").touch()
    command = ["audit", "--model=tests.victims:extents", "--data", names[1], "--out", names[2]]
    assert [cli.main(command), cli.main(command)] == [0, 0]
    assert results(tmp_path / names[2]) == results(tmp_path / names[2] / "earlier" / "1")
    assert results(tmp_path / names[2])["clean_accuracy"]["count"] == 6
    assert "caf" in (tmp_path / names[2] / "report.html").read_text("utf-8")
    assert "The earlier run" in capsys.readouterr().out


def test_a_comparison_shows_all_that_was_skipped_or_asked_for(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "data", "xyz")
    (tmp_path / "data" / "x" / "scan.e57").touch()
    models = ["--model=tests.victims:extents", "--model=tests.evaluation.test_reruns:spread"]
    assert cli.main(["audit", *models, "--data=data", "--attacks=PGD", "--eps=0.5"]) == 0
    page = (tmp_path / "audit" / "report.html").read_text("utf-8")
    for shown in capsys.readouterr().out, page:
        assert shown.count("scan.e57") == 1
        assert "PGD did not run" in shown
        assert "L∞ norm" in shown
