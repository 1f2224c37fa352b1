"""One shape or spectrum from a file, and a shape back."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from isorobust import storage
from isorobust.data.formats import clouds, meshes, spectra, text

MAX_FILE_BYTES = 2**31
MAX_SPECTRUM_BYTES = 2**24


@dataclasses.dataclass(frozen=True, eq=False)
class Shape:
    """A mesh or a point cloud.

    Attributes:
        vertices: `(N, 3)` float64, in the file's order.
        faces: `(F, 3)` zero-based triangles, or None for a cloud.
        normals: `(N, 3)`, one for each vertex, or None if the file has none.
        up_axis: The axis that points up, if the format defines one.
    """

    vertices: np.ndarray
    faces: np.ndarray | None = None
    normals: np.ndarray | None = None
    up_axis: str | None = None


def _text(path: Path) -> str:
    # Numbers are ASCII in every 8-bit encoding, so other bytes can only be in titles and comments.
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _table(path: Path) -> meshes.Parsed:
    return text.parse_table(_text(path)), None


READERS: dict[str, Callable[[Path], meshes.Parsed]] = {
    ".off": lambda path: meshes.parse_off(_text(path)),
    ".obj": lambda path: meshes.parse_obj(_text(path)),
    ".ply": meshes.read_ply,
    ".stl": meshes.read_stl,
    ".pcd": lambda path: (clouds.read_pcd(path), None),
    ".npy": lambda path: (clouds.read_npy(path), None),
    **dict.fromkeys((".xyz", ".pts", ".txt", ".csv", ".tsv"), _table),
}


def read_shape(path: storage.PathLike) -> Shape:
    """Reads OFF, OBJ, PLY, STL, PCD, NPY, or a table of points (XYZ, PTS, TXT, CSV, TSV).

    Raises:
        ValueError: The file is broken or ambiguous. The message names it and the cause.
    """
    path = Path(path)
    if path.suffix.lower() not in READERS:
        raise ValueError(f"Cannot read {path}: the known endings are {', '.join(READERS)}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"Cannot read {path}: the limit for one shape is 2 GiB.")
    try:
        return _checked(*READERS[path.suffix.lower()](path))
    except (OSError, ImportError):
        raise
    except Exception as error:  # The libraries meet damaged files with errors of every kind.
        cause = str(error) if isinstance(error, ValueError) else f"it is damaged ({error!r})"
        raise ValueError(f"Cannot read {path}: {' '.join(cause.split()).rstrip('.')}.") from error


def read_spectrum(path: storage.PathLike) -> np.ndarray:
    """Ascending eigenvalues from a text file or an `.npy`, without the zeros it may begin with."""
    path = Path(path)
    try:
        if path.stat().st_size > MAX_SPECTRUM_BYTES:
            raise ValueError("the limit for a spectrum is 16 MiB")
        if path.suffix.lower() == ".npy":
            values = np.atleast_1d(np.array(np.lib.format.open_memmap(path, "r"), float).squeeze())
        else:
            values = spectra.parse_spectrum(_text(path))
        if values.ndim != 1 or not np.isfinite(values).all():
            raise ValueError("it must hold one list of finite numbers")
        rounding = 1e-6 * np.abs(values).max()
        if (falls := np.diff(values, prepend=0) < -rounding).any():
            wrong = values[falls.argmax()]
            raise ValueError(f"eigenvalues must ascend from 0, and {wrong:g} does not")
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}.") from error
    return values[values > rounding]


def write_shape(
    path: storage.PathLike, vertices: ArrayLike, faces: ArrayLike | None = None
) -> None:
    """Writes a cloud or a triangle mesh as PLY, OBJ or OFF, atomically and with every digit."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".ply", ".obj", ".off"):
        raise ValueError(f"Cannot write {path}: the ending must be .ply, .obj or .off.")
    try:
        shape = _checked(vertices, faces)
    except ValueError as error:
        raise ValueError(f"Cannot write {path}: {error}.") from error
    points = shape.vertices
    triangles = np.zeros((0, 3), int) if shape.faces is None else shape.faces
    with storage.atomic(path) as scratch, scratch.open("w", encoding="ascii", newline="\n") as file:
        if suffix == ".off":
            file.write(f"OFF\n{len(points)} {len(triangles)} 0\n")
        elif suffix == ".ply":
            file.write(f"ply\nformat ascii 1.0\nelement vertex {len(points)}\n")
            file.writelines(f"property double {axis}\n" for axis in "xyz")
            if len(triangles):
                file.write(f"element face {len(triangles)}\n")
                file.write("property list uchar int vertex_indices\n")
            file.write("end_header\n")
        vertex_mark, face_mark, first = ("v ", "f ", 1) if suffix == ".obj" else ("", "3 ", 0)
        np.savetxt(file, points, vertex_mark + "%.17g %.17g %.17g")
        np.savetxt(file, triangles + first, face_mark + "%d %d %d")


def _checked(vertices: ArrayLike, faces: ArrayLike | None) -> Shape:
    points = np.ascontiguousarray(vertices, np.float64)
    if not points.size:
        raise ValueError("it holds no points")
    if points.shape[1:] != (3,):
        raise ValueError(f"vertices must be (N, 3), not {points.shape}")
    if not np.isfinite(points).all():
        raise ValueError(f"point {np.isfinite(points).all(axis=1).argmin() + 1} is NaN or infinite")
    if faces is None:
        return Shape(points)
    triangles = np.ascontiguousarray(faces, np.int64)
    if triangles.shape[1:] != (3,):
        raise ValueError(f"faces must be (F, 3), not {triangles.shape}")
    if ((triangles < 0) | (triangles >= len(points))).any():
        raise ValueError(f"a face uses a vertex that is not among its {len(points)}")
    return Shape(points, triangles)
