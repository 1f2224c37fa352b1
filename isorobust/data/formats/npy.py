"""NumPy's own format, never unpickled."""

import math
from pathlib import Path

import numpy as np
from numpy.lib import format as npy_format

from isorobust.data.formats.content import cut_short
from isorobust.data.formats.shape import Shape, from_fields, normal_columns


def read_array(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        if not file.peek().startswith(npy_format.MAGIC_PREFIX):
            raise ValueError("it is not an array that numpy.save wrote")
        # NumPy would allocate whatever the header announces.
        try:
            if npy_format.read_magic(file) == (1, 0):
                shape, _, dtype = npy_format.read_array_header_1_0(file)
            else:
                shape, _, dtype = npy_format.read_array_header_2_0(file)
        except ValueError as error:
            raise ValueError(f"its header is damaged or cut short ({error})") from error
        if dtype.hasobject:
            raise ValueError("it holds pickled Python objects, which are unsafe: save numbers")
        if math.prod(shape) * max(dtype.itemsize, 1) > path.stat().st_size - file.tell():
            raise cut_short(math.prod(shape), "values")
        file.seek(0)
        return npy_format.read_array(file, allow_pickle=False)


def read_npy(path: Path) -> Shape:
    array = read_array(path)
    if array.dtype.names:
        return from_fields({name.lower(): array[name].ravel() for name in array.dtype.names})
    if array.ndim == 2 and len(array) in (3, 6) and array.shape[1] > 16:
        raise ValueError(f"its shape {array.shape} looks transposed: save one point per row")
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
        raise ValueError(
            f"it holds {array.dtype} values of shape {array.shape}, not (N, 3) numbers"
        )
    normals = normal_columns(array[:, 3:])
    return Shape(array[:, :3], normals=array[:, 3:][:, normals] if normals else None)
