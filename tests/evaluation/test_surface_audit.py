"""The metrics against brute force, and the audit's surface attacks."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from isorobust.cli import main
from isorobust.data import built_in_animals, load_dataset, read_shape, write_shape
from isorobust.estimators import Estimator
from isorobust.evaluation import audit, metrics
from isorobust.geometry import meshes
from isorobust.models import load_pretrained
from tests import victims


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 99))
def test_chamfer_and_hausdorff_by_brute_force(first, second, seed):
    moved, clean = np.split(np.random.default_rng(seed).normal(size=(first + second, 3)), [first])
    out, back = cdist(moved, clean).min(axis=1), cdist(moved, clean).min(axis=0)
    assert metrics.chamfer(moved, clean) == pytest.approx(np.mean(out**2) + np.mean(back**2))
    assert metrics.chamfer(moved, clean, "to_clean", squared=False) == pytest.approx(out.mean())
    assert metrics.hausdorff([moved], [clean]) == pytest.approx([max(*out, *back)])
    assert metrics.hausdorff(moved, clean, "to_adversarial", True) == pytest.approx(back.max() ** 2)


def test_norms_and_their_mistakes():
    clean = np.zeros((1, 5, 3))
    assert metrics.l2(clean - (3, 0, 4), clean) == pytest.approx([5 * 5**0.5])
    assert metrics.linf(clean - (3, 0, 4), clean) == [4]
    with pytest.raises(ValueError, match="Use chamfer"):
        metrics.l2(clean[:, :4], clean)
    with pytest.raises(ValueError, match="direction must"):
        metrics.chamfer(clean, clean, "forward")
    with pytest.raises(ValueError, match="2 adversarial"):
        metrics.l2([clean[0]] * 2, clean)


@pytest.mark.parametrize("as_mesh", [True, False])
def test_doubling_a_sphere_lowers_its_curvature_from_two_to_one(as_mesh):
    ball, faces = meshes.sphere(3)
    assert metrics.curvature_distortion(
        2 * ball + 1, ball, faces if as_mesh else None
    ) == pytest.approx(1, 0.02)


def test_breadth_first_neighbours_by_brute_force():
    ball, faces = meshes.sphere(2)
    links = np.zeros((len(ball),) * 2)
    links[faces, faces[:, meshes.HEADS]] = 1
    hops, found = shortest_path(links), meshes.breadth_first(faces, len(ball) + 1, 30)
    np.testing.assert_array_equal(np.take_along_axis(hops, found[:-1], 1), np.sort(hops)[:, 1:31])
    assert (found[-1] == len(ball)).all()


@pytest.mark.slow
def test_clouds_with_a_curve_that_the_saved_shapes_bear_out(model, estimator, x, y, tmp_path):
    options = {
        "attacks": ["CarliniWagner", "pgd", "PointDrop", "PointAdd", "universal_spectral_attack"],
        "out": tmp_path,
        "eps": 0.1,
        "bandwidth": 4,
    }
    report = audit(estimator, x, y, verbose=False, **options)
    with np.load(tmp_path / "adversarial" / "CarliniWagner.npz") as saved:
        assert (victims.classify(model, saved["points"]) != y).all()
        sizes = metrics.l2(saved["points"], x)
    for point in report.summary["surface"]["CarliniWagner"]["curve"]:
        assert point["rate"] == pytest.approx(np.mean(sizes > point["budget"] + 1e-6))
    assert report.outcomes["UniversalSpectralAttack"]["attacked"].tolist() == (y == 0).tolist()
    assert len(report.adversarial("PointAdd", 0)) == 72
    assert "CarliniWagner fools the model on 10 of 10" in report.verdict
    assert audit(estimator, x, y, verbose=False, **options).summary == report.summary


@pytest.mark.slow
@pytest.mark.compiled
@pytest.mark.parametrize(
    ("attacks", "options"),
    [(["PGD"], "--eps 0.02"), (["SpectralAttack", "UniversalSpectralAttack"], "--bandwidth 20")],
)
def test_meshes_from_files_to_files(attacks, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    animals = built_in_animals(6)
    for row in 0, 5:
        write_shape(f"data/horse/{row}.off", animals.vertices[row], animals.faces)
    command = f"audit --model chebnet --data data --attacks {','.join(attacks)} {options}"
    assert main(command.split()) == 0
    figures = json.loads((tmp_path / "audit" / "results.json").read_text("utf-8"))["surface"]
    assert [found["success"]["count"] for found in figures.values()] == [2] * len(attacks)
    folders = [tmp_path / "audit" / "adversarial" / name for name in attacks]
    shapes = [read_shape(path) for folder in folders for path in folder.glob("*.ply")]
    victim = Estimator(load_pretrained("chebnet"))
    found = victim.predict(
        [shape.vertices for shape in shapes], faces=[shape.faces for shape in shapes]
    )
    assert (found != 0).tolist() == [True] * 2 * len(attacks)


def test_meshes_in_an_npz_keep_their_sizes_and_split(tmp_path):
    ball, faces = meshes.sphere(1)
    padded = np.stack([np.pad(ball * size, [(0, 2), (0, 0)]) for size in (1, 2, 3)])
    about = {"num_vertices": [42] * 3, "is_train": [0, 1, 0], "labels": [4, 5, 6]}
    np.savez(tmp_path / "a.npz", vertices=padded, faces=faces, **about)
    data = load_dataset(tmp_path / "a.npz", meshes=True)
    np.testing.assert_array_equal(data.clouds, [ball, 3 * ball])
    assert data.labels.tolist() == [4, 6]
    assert load_dataset(tmp_path / "a.npz", split="train").clouds.shape == (1, 1024, 3)
    np.savez(tmp_path / "b.npz", points=padded)
    with pytest.raises(ValueError, match="no faces"):
        load_dataset(tmp_path / "b.npz", meshes=True)
