"""Users' own files and models: reading speed, and the cost of wrapping a PyTorch module."""

import argparse
import contextlib
import io
import shutil
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pypcd4
import tensorflow_datasets as tfds
import torch
import trimesh

import tfds_builders
from benchmarks.common import best_time, data_folder, heading, row, timed
from benchmarks.victims import modelnet40_test, third_party
from isorobust.attacks import CTRI, TSI, MinimalStretch
from isorobust.data import load_dataset, read_shape, write_shape
from isorobust.evaluation import audit

POINTS = 2048


def preparing_modelnet(scratch: Path) -> None:
    sample = sorted((data_folder() / "modelnet_raw_sample" / "ModelNet10").glob("*/*/*.off"))
    columns = "Meshes", "Faces each", "trimesh loop", "`load_dataset`", "TFDS builder"
    heading("Preparing ModelNet, in seconds. Larger meshes are the sample's, subdivided.", *columns)
    for subdivisions, copies in (0, 30), (2, 4):
        root = scratch / f"meshes{subdivisions}" / "ModelNet10"
        for file in sample:
            mesh = (
                trimesh.load(file, process=False).subdivide(iterations=subdivisions)
                if subdivisions
                else None
            )
            first = root.joinpath(*file.parts[-3:])
            first.parent.mkdir(parents=True, exist_ok=True)
            if mesh:
                mesh.export(first, digits=6)
            else:
                shutil.copyfile(file, first)
            for copy in range(1, copies):
                shutil.copyfile(first, first.with_stem(f"{file.stem}_{copy}"))
        files = sorted(root.glob("*/*/*.off"))
        faces = np.mean([len(read_shape(file).faces) for file in files[::copies]])
        plain = best_time(lambda files: [trimesh.load(f).sample(POINTS) for f in files], files)
        ours = best_time(
            lambda root: load_dataset(root, split="all", points=POINTS, verbose=False), root
        )
        built = best_time(_build, root)
        times = (f"{seconds:.2f} ({plain / seconds:.1f}x)" for seconds in (ours, built))
        row(len(files), f"{faces:,.0f}", f"{plain:.2f}", *times)


def _build(root: Path) -> None:
    tfds.disable_progress_bar()
    with (
        tempfile.TemporaryDirectory() as data_dir,
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        builder = tfds_builders.modelnet10.Builder(data_dir=data_dir)
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(manual_dir=root))


def reading_a_million_points(scratch: Path) -> None:
    points = np.random.default_rng(0).random((1_000_000, 3), "float32")
    np.savetxt(scratch / "a.xyz", points, "%.6f")
    np.savetxt(scratch / "a.csv", points, "%.6f", ",", header="x,y,z", comments="")
    np.save(scratch / "a.npy", points)
    trimesh.PointCloud(points).export(scratch / "a.ply")
    pypcd4.PointCloud.from_xyz_points(points).save(scratch / "a.pcd")
    write_shape(scratch / "a.obj", points)
    libraries = {
        "a.xyz": np.loadtxt,
        "a.csv": lambda path: np.loadtxt(path, delimiter=",", skiprows=1),
        "a.npy": np.load,
        "a.ply": lambda path: trimesh.load(path, process=False),
        "a.pcd": lambda path: pypcd4.PointCloud.from_path(path).numpy(),
        "a.obj": lambda path: trimesh.load(path, process=False),
    }
    heading("Reading a million points, in seconds.", "Format", "Its library", "`read_shape`")
    for name, library in libraries.items():
        times = (f"{best_time(read, scratch / name):.3f}" for read in (library, read_shape))
        row(name[2:].upper(), *times)


def wrapping_pytorch() -> None:
    model, module, up_axis = third_party()
    x, y = (values[:64] for values in modelnet40_test(up_axis))
    heading("A PyTorch module under attack.", "Attack", "Seconds", "In the module", "Added")
    inside = [0.0]

    def clocked(function):
        def call(*args, **kwargs):
            start = time.perf_counter()
            result = function(*args, **kwargs)
            inside[0] += time.perf_counter() - start
            return result

        return call

    forward, backward = module.forward, torch.autograd.grad
    module.forward, torch.autograd.grad = clocked(forward), clocked(backward)
    for cls, settings in (
        (TSI, {}),
        (CTRI, {"max_samples": 5, "max_iter": 10}),
        (MinimalStretch, {}),
    ):
        attack = cls(module, max_angle=np.pi / 16, verbose=False, **settings)
        attack.run(x[:4], y[:4])
        inside[0] = 0
        seconds, _ = timed(attack.run, x[:32], y[:32])
        row(
            f"`{cls.__name__}`",
            f"{seconds:.1f}",
            f"{inside[0]:.1f}",
            f"{seconds / inside[0] - 1:.1%}",
        )
    module.forward, torch.autograd.grad = forward, backward

    columns = "Victim", "Unfooled from 0 to ±π", "Fooled by each attack", "`MinimalStretch` mean σ"
    heading(f"One audit of {len(x)} clouds in two frameworks.", *columns)
    for name, victim in ("Keras", model), ("PyTorch", module):
        summary = audit(victim, x, y, max_iter=10, verbose=False).summary
        fooled = [figures["success"]["count"] for figures in summary["attacks"].values()]
        mean_sigma = summary["attacks"]["MinimalStretch"]["sigma"]["mean"]
        row(name, [point["count"] for point in summary["curve"]], fooled, f"{mean_sigma:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["files", "pytorch"])
    parts = parser.parse_args().parts
    if "files" in parts:
        with tempfile.TemporaryDirectory() as folder:
            preparing_modelnet(Path(folder))
            reading_a_million_points(Path(folder))
    if "pytorch" in parts:
        wrapping_pytorch()
