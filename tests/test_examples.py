"""The examples at a small size, and the Python in the docs as it stands."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from matplotlib.image import imread

import tfds_builders
from isorobust import cli
from tests import victims

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in sorted((ROOT / "docs").glob("*.md")) if "```python" in page.read_text("utf-8")
]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_example(name, monkeypatch, *more):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [name, "--count", "2", *more])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


@pytest.mark.slow
def test_attack(monkeypatch, capsys):
    run_example("attack.py", monkeypatch)
    assert "chair becomes" in capsys.readouterr().out


@pytest.mark.slow
def test_heat_maps(monkeypatch):
    run_example("heat_maps.py", monkeypatch)
    assert imread("heat_maps.png").std() > 0.1


@pytest.mark.slow
def test_p_rotation(monkeypatch):
    run_example("p_rotation.py", monkeypatch, "--p", "0.5", "--epochs", "2")
    assert imread("p_rotation.png").std() > 0.05


@pytest.mark.slow
def test_reproduce_paper(monkeypatch):
    np.savez("d.npz", points=victims.boxes(9), labels=np.arange(9) % 3)
    for name, scale in ("a.keras", 1), ("b.keras", 2):
        victims.small_pointnet(scale).save(name)
    arguments = "--data d.npz --count 9 --models a.keras b.keras --max_iter 60 --divisors 4"
    run_example("reproduce_paper.py", monkeypatch, *arguments.split())
    assert len(list(Path("paper").glob("table?.md"))) == 6
    assert "| a.keras | 100.0% (66.4–100.0) | 100.0%" in Path("paper/table5.md").read_text("utf-8")
    assert imread("paper/figure2.png").std() > 0.1


@pytest.mark.slow
def test_jitter(monkeypatch, capsys):
    run_example("jitter.py", monkeypatch)
    assert "band-limited: a " in capsys.readouterr().out
    assert imread("jitter.png").std() > 0.1


def test_the_commands_in_the_docs_parse(monkeypatch):
    ran = []
    for command in cli.COMMANDS.values():
        monkeypatch.setattr(command, "run", lambda *arguments: ran.append(arguments))
    text = "\n".join(
        page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    )
    lines = re.findall(rf"^isorobust ((?:{'|'.join(cli.COMMANDS)}).*)", text, re.MULTILINE)
    assert [cli.main(line.split()) for line in lines] == [0] * len(lines)
    assert len(ran) == len(lines) > 5


def test_the_readme_snippet(model, x, y):
    program = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    names = {"model": model, "x": x, "y": y}
    exec(program[1], names)
    before, after = (
        np.asarray(model(clouds))[np.arange(len(y)), y] for clouds in (x, names["x_adv"])
    )
    assert after.mean() < before.mean()


@pytest.mark.slow
def test_drum(monkeypatch, capsys):
    run_example("drum.py", monkeypatch)
    assert float(re.search(r"within (.*)%", capsys.readouterr().out)[1]) <= 0.5
    assert imread("drum.png").std() > 0.1


@pytest.mark.slow
def test_the_autoencoder_examples_train_once(monkeypatch, capsys):
    for name in "shape_from_spectrum", "style_transfer", "exploration":
        run_example(f"{name}.py", monkeypatch, "--epochs", "2")
    assert capsys.readouterr().out.count("Training") == 1
    assert [imread(path).std() > 0.1 for path in Path().glob("*.png")] == [True] * 4


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This is a partial")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_docs(page, tmp_path, monkeypatch):
    """Each page's snippets run in order, and hold assertions of their own."""
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))
    dummy = Path(tfds_builders.__file__).parent / "modelnet10" / "dummy_data"
    shutil.copytree(dummy, tmp_path / "downloads" / "manual")
    program = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    assert "assert " in program
    exec(compile(program, str(page), "exec"), {})
