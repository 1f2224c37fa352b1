"""One shape or spectrum from a file, and a shape back."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from isorobust import storage
from isorobust.data.formats import (
    content,
    glb,
    kitti,
    las,
    npy,
    obj,
    off,
    pcd,
    ply,
    spectra,
    stl,
    table,
    writers,
)
from isorobust.data.formats.shape import Shape, check_indices, unit_normals

MAX_FILE_BYTES = 2**31
MAX_SPECTRUM_BYTES = 2**24

READERS: dict[str, Callable[[Path], Shape]] = {
    ".off": off.read_off,
    ".obj": obj.read_obj,
    ".ply": ply.read_ply,
    ".stl": stl.read_stl,
    ".glb": glb.read_glb,
    ".pcd": pcd.read_pcd,
    ".las": las.read_las,
    ".laz": las.read_las,
    ".bin": kitti.read_sweep,
    ".npy": npy.read_npy,
    **dict.fromkeys((".xyz", ".pts", ".asc", ".txt", ".csv", ".tsv"), table.read_table),
}


def read_shape(path: storage.PathLike) -> Shape:
    """Reads a mesh or a point cloud, in the format that the file's ending names.

    Args:
        path: An OFF, OBJ, PLY, STL, GLB, PCD, LAS, LAZ or NPY file, a lidar sweep (BIN), or a
            table of points (XYZ, PTS, ASC, TXT, CSV, TSV), of up to 2 GiB.

    Returns:
        The vertices in the file's units, with its triangles, normals and upright axis, if any.

    Raises:
        ValueError: The file is broken or ambiguous. The message names it and the cause.
        OSError: The file cannot be opened.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "scan.csv").write_text("X;Y;Z\\n1,5;2;3\\n")
    ...     read_shape(Path(folder, "scan.csv")).vertices.tolist()
    [[1.5, 2.0, 3.0]]
    """
    path = Path(path)
    with _reading(path):
        if path.suffix.lower() not in READERS:
            raise ValueError(f"the known endings are {', '.join(READERS)}")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError("the limit for one shape is 2 GiB")
        shape = READERS[path.suffix.lower()](path)
        vertices, faces = _checked(shape.vertices, shape.faces)
        return Shape(vertices, faces, unit_normals(shape.normals), shape.up_axis)


def read_spectrum(path: storage.PathLike) -> np.ndarray:
    """Reads ascending eigenvalues.

    Args:
        path: An `.npy`, or text with one column or one row of numbers, of up to 16 MiB.

    Returns:
        `(K,)` float64, without the zeros that the list may begin with.

    Raises:
        ValueError: The file is broken or ambiguous. The message names it and the cause.
        OSError: The file cannot be opened.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "drum.txt").write_text("0 2.5 6")
    ...     read_spectrum(Path(folder, "drum.txt")).tolist()
    [2.5, 6.0]
    """
    path = Path(path)
    with _reading(path):
        if path.stat().st_size > MAX_SPECTRUM_BYTES:
            raise ValueError("the limit for a spectrum is 16 MiB")
        if path.suffix.lower() == ".npy":
            values = np.atleast_1d(npy.read_array(path).astype(float).squeeze())
        else:
            values = spectra.parse_spectrum(content.read_text(path))
        if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
            raise ValueError("it must hold one list of finite numbers")
        rounding = 1e-6 * np.abs(values).max()
        if (falls := np.diff(values, prepend=0) < -rounding).any():
            wrong = values[falls.argmax()]
            raise ValueError(f"eigenvalues must ascend from 0, and {wrong:g} does not")
    return values[values > rounding]


def write_shape(
    path: storage.PathLike,
    vertices: ArrayLike,
    faces: ArrayLike | None = None,
    *,
    normals: ArrayLike | None = None,
) -> None:
    """Writes a cloud or a triangle mesh as text, atomically and with every digit.

    Args:
        path: Its ending chooses PLY, OBJ or OFF. A file that is there is replaced.
        vertices: `(N, 3)`.
        faces: `(F, 3)` zero-based triangles, or None for a cloud.
        normals: `(N, 3)`, one for each vertex.

    Raises:
        ValueError: The ending is another, or the arrays do not make a shape.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_shape(Path(folder, "point.ply"), [[1, 2, 3]], normals=[[0, 0.6, 0.8]])
    ...     read_shape(Path(folder, "point.ply")).normals.tolist()
    [[0.0, 0.6, 0.8]]
    """
    suffix = Path(path).suffix.lower()
    try:
        if suffix not in writers.WRITERS:
            raise ValueError("the ending must be .ply, .obj or .off")
        points, triangles = _checked(vertices, faces)
        if normals is not None:
            normals = np.asarray(normals, np.float64)
            if normals.shape != points.shape or not np.isfinite(normals).all():
                raise ValueError(f"normals must be finite and {points.shape}, like the vertices")
    except ValueError as error:
        raise ValueError(f"Cannot write {path}: {error}.") from error
    with storage.atomic(path) as scratch, scratch.open("w", encoding="ascii", newline="\n") as file:
        writers.WRITERS[suffix](file, Shape(points, triangles, normals))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Names the file in whatever goes wrong."""
    try:
        # Damaged data may hold any bits, and is refused afterwards with its cause.
        with np.errstate(all="ignore"):
            yield
    except (OSError, ImportError):
        raise
    except MemoryError as error:
        raise MemoryError(f"There is too little memory to read {path}.") from error
    except Exception as error:  # Damaged files bring errors of every kind.
        cause = str(error) if isinstance(error, ValueError) else f"it is damaged ({error!r})"
        raise ValueError(f"Cannot read {path}: {' '.join(cause.split()).rstrip('.')}.") from error


def _checked(vertices: ArrayLike, faces: ArrayLike | None) -> tuple[np.ndarray, np.ndarray | None]:
    points = np.ascontiguousarray(vertices, np.float64)
    if not points.size:
        raise ValueError("it holds no points")
    if points.shape[1:] != (3,):
        raise ValueError(f"vertices must be (N, 3), not {points.shape}")
    if not np.isfinite(points).all():
        raise ValueError(f"point {np.isfinite(points).all(axis=1).argmin() + 1} is NaN or infinite")
    if faces is None:
        return points, None
    triangles = np.ascontiguousarray(faces, np.int64)
    if triangles.shape[1:] != (3,):
        raise ValueError(f"faces must be (F, 3), not {triangles.shape}")
    check_indices(triangles, len(points))
    return points, triangles if len(triangles) else None
