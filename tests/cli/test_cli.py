import dataclasses
import inspect
import json
import math
import subprocess
import sys

import keras
import numpy as np
import pytest
from absl import flags

from isorobust import cli
from isorobust.cli.common import AngleParser
from isorobust.data import built_in_shapes, write_shape
from isorobust.evaluation import audit
from isorobust.models import ARCHITECTURES, RotationInvariant
from isorobust.models.layers import PointwiseBlock
from isorobust.spectral import isospectralize
from isorobust.training import RECIPES, Recipe
from tests import victims


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def results(folder="audit"):
    with open(f"{folder}/results.json") as file:  # noqa: PTH123
        return json.load(file)


@pytest.mark.slow
def test_the_default_audit_runs_offline_and_quietly(monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    command = [sys.executable, "-m", "isorobust", "audit", "--noverbose"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert done.stdout.startswith(results()["verdict"])
    assert results()["clean_accuracy"]["rate"] >= 0.8
    assert results()["attacks"]["MinimalStretch"]["success"]["rate"] > 0.9


def test_a_keras_file_on_an_npz(model, x, y, tmp_path):
    model.save("m.keras")
    np.savez("d.npz", points=np.concatenate([x, x], axis=2), labels=y)
    arguments = (
        "audit --model m.keras --data d.npz --out o --max-angle 0,0,90deg --attacks= --export ply"
    )
    assert cli.main(arguments.split()) == 0
    assert results("o")["worst_case_accuracy"]["count"] == (y == 2).sum()
    assert len(list(tmp_path.glob("o/adversarial/WorstCaseRotation/*.ply"))) == (y != 2).sum()


def test_a_torch_module_on_y_up_files_in_another_class_order(x, y, tmp_path):
    names = ["wide", "deep", "tall"]
    for index, (cloud, label) in enumerate(zip(x, y, strict=True)):
        write_shape(f"data/{names[label]}/{index}.ply", 1000 * cloud[:, [0, 2, 1]])
    (tmp_path / "names.txt").write_text("\n".join(names))
    arguments = (
        "audit --model tests.victims:TorchExtents --data data --up_axis y --model_up_axis z "
        "--class_names names.txt --attacks TSI"
    )
    assert cli.main(arguments.split()) == 0
    assert results()["clean_accuracy"]["rate"] == 1


@pytest.mark.slow
def test_train(capsys, tmp_path):
    shapes = built_in_shapes(8, points=16)
    np.savez("d.npz", points=shapes.clouds, labels=np.array(["b", "a"] * 4))
    arguments = "train --data d.npz --epochs 1 --model RSCNN --augmentation paper".split()
    assert cli.main(arguments) == 2
    assert "--up_axis" in capsys.readouterr().err
    arguments += ["--up_axis", "z", "--out", "m.keras"]
    assert cli.main(arguments) == 0
    model = keras.saving.load_model("m.keras")
    assert (model.class_names, model.up_axis) == (("a", "b"), "z")
    assert np.any(model.get_layer("body").get_layer("logits").bias.numpy())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["d.npz", "m.keras", "m.logs"]
    assert cli.main(arguments) == 2
    assert "m.keras exists" in capsys.readouterr().err


@pytest.mark.parametrize(
    "defense",
    [
        "rotation --p 0.5",
        "smoothing",
        "invariant --reflections",
        "adversarial_cheap --max_angle .1",
    ],
)
@pytest.mark.slow
def test_train_with_a_defence(defense, monkeypatch):
    def tiny(classes, *_):
        pool = PointwiseBlock(8, pool=True)
        return keras.Sequential([keras.Input((None, 3)), pool, keras.layers.Dense(classes)])

    monkeypatch.setitem(ARCHITECTURES, "pointnet", tiny)
    np.savez("d.npz", points=built_in_shapes(8, points=16).clouds, labels=np.arange(8) % 2)
    assert cli.main(f"train --data d.npz --epochs 3 --defense {defense}".split()) == 0
    model = keras.saving.load_model("model.keras")
    assert isinstance(model, RotationInvariant) == defense.startswith("invariant")
    assert np.any(model.trainable_weights[-1].numpy())


def test_every_architecture_has_a_flag_and_a_recipe():
    assert (
        set(cli.train.ARCHITECTURES)
        == set(ARCHITECTURES) - {"invariant", "chebnet"}
        == set(RECIPES)
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("attack", "Unknown command"),
        ("audit --modle m", "modle"),
        ("audit d.npz", "Files go after --data"),
        ("audit --max_angle 45", "10deg"),
        ("audit --batch_size 0", "batch_size"),
        ("audit --model absent.keras", "No model at absent.keras"),
        ("audit --model tests.victims:extents --data absent.npz", "no file or folder absent.npz"),
        ("train", "--data"),
        ("train --data d.npz --p 0.2", "--p needs --defense rotation"),
        ("audit --model pointnet --model pointnet", "twice"),
        ("train --data d.npz --out m.h5", ".keras"),
    ],
)
def test_a_mistake_gives_one_line(arguments, cause, capsys):
    assert cli.main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_help_and_flag_errors_do_not_wait_for_tensorflow():
    program = """
import sys
from isorobust.cli import main
assert [main(a.split()) for a in ("", "audit --help", "train -h", "audit --nope")] == [0, 0, 0, 2]
assert not {"tensorflow", "keras", "numpy"} & set(sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert "--max_angle" in done.stdout


@pytest.mark.parametrize(
    ("text", "angle"), [("0.2", 0.2), ("PI/16", math.pi / 16), ("3pi/4", 2.3562), ("10°", 0.1745)]
)
def test_angles(text, angle):
    assert AngleParser().parse(text) == pytest.approx([angle] * 3, abs=1e-4)


def test_flags_default_to_what_the_library_does():
    library = {
        function.__name__: {k: v.default for k, v in inspect.signature(function).parameters.items()}
        for function in (audit, isospectralize)
    }
    library["train"] = dataclasses.asdict(Recipe())
    for name in library:
        cli.COMMANDS[name].define_flags(values := flags.FlagValues())
        shared = [key for key in values if library[name].get(key) is not None]
        shared = [key for key in shared if values[key].default is not None]  # Left to the recipe.
        assert len(shared) >= 3
        for key in shared:
            assert np.all(np.asarray(values[key].default) == library[name][key]), key


def features_and_logits(clouds):
    return clouds.mean(axis=1), victims.extents(clouds)


def test_the_command_asks_which_output_and_takes_the_answer(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", points=victims.boxes(3), labels=[0, 1, 2])
    command = "audit --model tests.cli.test_cli:features_and_logits --data d.npz --max_angle pi"
    assert cli.main(command.split()) == 2
    assert "--output_key" in capsys.readouterr().err
    assert cli.main(f"{command} --output_key 1".split()) == 0
    assert "from 100.0% to 0.0%" in capsys.readouterr().out
