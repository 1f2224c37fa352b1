"""The examples at a small size, and the Python in the docs as it stands."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import tensorflow_datasets as tfds
from matplotlib.image import imread

import tfds_builders

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in sorted((ROOT / "docs").glob("*.md")) if "```python" in page.read_text("utf-8")
]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_example(name, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, "--count", "2"])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_attack(monkeypatch, capsys):
    run_example("attack.py", monkeypatch)
    assert "chair becomes" in capsys.readouterr().out


def test_heat_maps(monkeypatch):
    run_example("heat_maps.py", monkeypatch)
    assert imread("heat_maps.png").std() > 0.1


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
