from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from isorobust.cli import main
from isorobust.data import read_shape, read_spectrum, write_shape
from isorobust.geometry import meshes
from isorobust.spectral import eigenvalues

BALL, FACES = meshes.sphere(2)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shape("ball.off", BALL, FACES)
    write_shape("egg.obj", BALL * (1, 1, 1.3), FACES)


def test_one_commands_output_is_the_others_target(capsys):
    assert main(["spectrum", "egg.obj", "--k", "8"]) == 0
    Path("egg.txt").write_text(capsys.readouterr().out)
    expected = eigenvalues(BALL * (1, 1, 1.3), FACES, 8)
    np.testing.assert_allclose(np.loadtxt("egg.txt"), expected, rtol=1e-8)
    for target, out in ("egg.txt", "a.ply"), ("egg.obj", "b.obj"):
        command = f"isospectralize ball.off --target {target} --k 8 --restarts 0 --out {out}"
        assert main(command.split()) == 0
        found = read_shape(out)
        np.testing.assert_allclose(eigenvalues(found.vertices, found.faces, 8), expected, 0.005)
    assert imread("spectrum.png").std() > 0.03 < imread("a.ply.png").std()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("spectrum", "Give a shape"),
        ("spectrum none.off", "No such file"),
        ("spectrum ball.off --k 500", "ball.off: This shape has only 161"),
        ("spectrum ball.off --plot ball.off", "--plot must end"),
        ("isospectralize ball.off", "--target"),
        ("isospectralize --target egg.obj", "Give one start"),
        ("isospectralize disc --target egg.obj --out ball.off", "ball.off exists"),
        ("isospectralize disc --target egg.obj --out a.stl", "--out must end"),
    ],
)
def test_mistakes_get_one_line(command, cause, capsys):
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize(
    "text",
    [
        "1.5\n2\n30.25\n",
        "-1e-14\r\n1.5\r\n\r\n2\r\n3.025E1",
        "Drum no. 2\nindex;value\n1;1,5\n2;2\n3;30,25\n;\n",
        ",0\n0,1.5\n1,2.0\n2,30.25\n",
        "[1.5, 2, 30.25]",
        "value\tindex\n1.5\t1\n2\t2\n30.25\t3",
        '"1,5"\n"2"\n"30,25"\n',
        "# k = 3\n1.5 2 30.25",
    ],
)
def test_spectra_as_people_save_them(text):
    Path("values.txt").write_text(text)
    assert read_spectrum("values.txt").tolist() == [1.5, 2, 30.25]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1.5\nn/a\n3", "line 2"),
        ("3\n2\n4", "must ascend"),
        ("1.5 2\n3 4", "one column"),
        ("title", "all numbers"),
        ("index,value\n1,\n2,", "only row numbers"),
        ("1\nnan", "finite"),
        ("1\n#REF!\n3", "spreadsheet error"),
    ],
)
def test_ambiguous_spectra_are_named(text, cause):
    Path("values.txt").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_spectrum("values.txt")
