import json

import numpy as np
import pytest

from isorobust import cli
from isorobust.attacks import WorstCaseRotation
from isorobust.data import Dataset
from isorobust.evaluation import compare, transfer
from tests import victims


def tilted_beyond(angle, axis=2):
    """Class 1 once a pole leans by more than `angle`."""

    def classify(clouds):
        return (np.abs(clouds[:, 0, axis]) < np.cos(angle)).astype(int)

    return classify


strict, lenient = tilted_beyond(0.1), tilted_beyond(0.4)


def test_rates_follow_from_the_models_thresholds():
    models = {"strict": strict, "lenient": lenient}
    x = victims.pole(300)
    found = transfer(models, x, attack=WorstCaseRotation, max_angle=(0.3, 0, 0), max_iter=0)
    assert [[r["rate"] for r in row.values()] for row in found.rates.values()] == [[1, 0], [1, 0]]
    assert found.random["strict"]["low"] < 2 / 3 < found.random["strict"]["high"]
    assert found.random["lenient"]["rate"] == 0
    assert "a random rotation" in repr(found)


def test_each_model_gets_its_own_upright_axis_and_only_clouds_it_had_right():
    sideways = tilted_beyond(0.1, axis=1)
    sideways.up_axis = "y"
    data = Dataset(victims.pole(4), np.zeros(4, int), up_axis="z")
    models = {"z": lenient, "y": sideways, "wrong": lambda x: np.ones(len(x), int)}
    rates = transfer(models, data, attack=WorstCaseRotation, max_angle=0.02, max_iter=0).rates
    assert (rates["z"]["y"]["count"], rates["z"]["y"]["total"]) == (0, 4)
    assert rates["z"]["wrong"]["total"] == rates["wrong"]["z"]["total"] == 0


def test_data_of_no_known_upright_axis_is_not_swapped_between_models():
    models = {"y": tilted_beyond(0.4), "z": tilted_beyond(0.4)}
    for axis, model in models.items():
        model.up_axis = axis
    found = transfer(models, victims.pole(4), attack=WorstCaseRotation, max_angle=0.02, max_iter=0)
    assert (found.rates["y"]["z"]["count"], found.rates["y"]["z"]["total"]) == (0, 4)


def test_one_model_is_refused():
    with pytest.raises(ValueError, match="at least two models"):
        transfer([strict], victims.pole(2))


def test_names_stay_text_and_inside_the_folder(tmp_path):
    models = {"../<b>$\\x$": strict, "_b": lenient}
    found = compare(models, victims.pole(2), out=tmp_path / "out", attacks=[], verbose=False)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert "../&lt;b&gt;" in found.html()
    assert [r.summary["worst_case_accuracy"]["rate"] for r in found.reports.values()] == [0, 1]


def test_several_model_flags(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", points=np.tile(victims.pole(2), (1, 4, 1)))
    names = [f"tests.evaluation.test_transfer:{name}" for name in ("strict", "lenient")]
    arguments = ["audit", "--data", "d.npz", "--attacks", "", *(f"--model={n}" for n in names)]
    assert cli.main(arguments) == 0
    assert "a random rotation" in capsys.readouterr().out
    results = json.loads((tmp_path / "audit" / "results.json").read_text())
    assert results["transfer"][names[1]][names[0]]["rate"] == 1
    assert all(
        (tmp_path / "audit" / f / "report.html").exists() for f in results["folders"].values()
    )
